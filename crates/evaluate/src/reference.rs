//! What the plain f32 model makes of the speech. It is computed once, however many builds are held against it.

use wgc_driver::{Build, Error, Result};
use wgc_interpreter::Tensor;
use wgc_quantize::Spill;
use wgc_speech::{Clip, Normalizer, SAMPLE_RATE};
use wgc_whisper::Checkpoint;
use wgc_whisper::vocabulary::Vocabulary;

use crate::decoder::{Decoder, Logits};
use crate::greedy::{self, End};
use crate::pipeline::Pipeline;
use crate::stage::{Purpose, Stage};
use crate::timestamps::TimestampRules;
use crate::{Progress, plain, unreadable, unspillable, workers};

/// What builds are to be held against.
#[non_exhaustive]
pub struct EvalConfig<'a> {
    /// The model that is taken for right, with its whole window and the prompt that all models get.
    pub model: Checkpoint,
    /// Whether that is another model than the one that the builds are made from.
    pub is_other_model: bool,
    /// The speech.
    pub clips: &'a [Clip],
    /// How many samples of it are heard at once: the shortest window of any model.
    window: usize,
    /// A window's text is cut at this many tokens. By default at half of the decoder's positions, as Whisper does.
    pub max_tokens: usize,
    /// Timestamps take a second text for each window, so they are checked on about this many, evenly spread.
    pub timed_windows: usize,
}

impl<'a> EvalConfig<'a> {
    /// A config of builds that are made from `model`.
    pub fn new(model: Checkpoint, clips: &'a [Clip]) -> Self {
        let sizes = model.dimensions();
        let (window, max_tokens) = (sizes.window_samples(), sizes.decoder.map_or(0, |decoder| decoder.positions / 2));
        Self { model, is_other_model: false, clips, window, max_tokens, timed_windows: 16 }
    }

    /// Shortens the window and the texts to what a build can take. Choices compare only among the same tokens.
    pub fn admit(&mut self, build: &Build) -> Result<()> {
        let sizes = build.checkpoint.dimensions();
        self.window = self.window.min(sizes.window_samples());
        let Some((decoder, _)) = sizes.decoder.zip(self.model.dimensions().decoder) else { return Ok(()) };
        self.max_tokens = self.max_tokens.min(decoder.positions / 2);
        let (ours, theirs) = (sizes.vocabulary, self.model.dimensions().vocabulary);
        let specials =
            || [&build.checkpoint, &self.model].map(|model| model.vocabulary().ok().map(Vocabulary::special));
        if ours != theirs || self.is_other_model && matches!(specials(), [Some(one), Some(other)] if one != other) {
            return Err(Error::Refused(format!(
                "the two models have different vocabularies, of {ours} and {theirs} tokens, so their choices cannot be compared"
            )));
        }
        Ok(())
    }

    /// About how many windows the speech has. It reads each clip's header, so a bad one is found before any work.
    pub fn windows(&self) -> Result<usize> {
        let windows = |seconds: f64| (seconds * SAMPLE_RATE as f64 / self.window as f64).ceil().max(1.0) as usize;
        self.clips.iter().map(|clip| Ok(clip.check().map_err(unreadable)?.map_or(1, windows))).sum()
    }

    pub(crate) fn read_windows(&self, clip: usize) -> Result<impl Iterator<Item = Result<Vec<f32>>> + use<>> {
        Ok(self.clips[clip].windows(self.window).map_err(unreadable)?.map(|window| window.map_err(unreadable)))
    }

    /// The tokens, if there is a decoder and they are known.
    pub(crate) fn vocabulary(&self) -> Option<&Vocabulary> {
        self.model.dimensions().decoder.and_then(|_| self.model.vocabulary().ok())
    }

    pub(crate) fn end(&self, prompt: &[usize]) -> End {
        let positions = self.model.dimensions().decoder.map_or(0, |decoder| decoder.positions);
        let token = self.vocabulary().map_or(0, |vocabulary| vocabulary.special().end_of_text);
        End { token, max_choices: self.max_tokens.min((positions + 1).saturating_sub(prompt.len())) }
    }
}

/// The plain model's answers to a [`EvalConfig`].
pub struct Reference<'a> {
    pub(crate) config: EvalConfig<'a>,
    pub(crate) clips: Vec<ClipAnswer>,
    pub(crate) normalizer: Normalizer,
    spill: Spill,
    head: Option<Stage>,
    /// What could not be checked, and why.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct ClipAnswer {
    pub samples: usize,
    /// The id of the language that was forced or detected.
    pub language: Option<usize>,
    pub windows: Vec<WindowAnswer>,
}

/// Without a decoder or its tokens, it has no text.
#[derive(Default)]
pub(crate) struct WindowAnswer {
    pub text: Option<Text>,
    pub timed: Option<Text>,
}

pub(crate) struct Text {
    pub prompt: Vec<usize>,
    /// Each choice after the prompt, the end of the text included.
    pub choices: Vec<usize>,
    /// Where in the spill file the decoder's last state for each choice lies.
    states: u64,
}

impl<'a> Reference<'a> {
    /// Transcribes all the speech.
    pub fn new(config: EvalConfig<'a>, progress: &Progress) -> Result<Self> {
        let warnings = match config.model.dimensions().decoder.map(|_| config.model.vocabulary()) {
            Some(Ok(vocabulary)) => vocabulary.warning(),
            Some(Err(error)) => Some(format!("there are no transcripts: {error}")),
            None => Some("there are no transcripts: the model has no decoder".into()),
        };
        let spellings = config.model.provenance().side_file("normalizer.json").map(wgc_codecs::huggingface::read_json);
        let spellings = spellings.transpose().map_err(|error| wgc_whisper::Error::SideFile(error.to_string()))?;

        let spill = Spill::new().map_err(unspillable)?;
        let pipeline = config.vocabulary().map(|_| Pipeline::plain(&config.model, config.windows()?)).transpose()?;
        let clips =
            workers::map(config.clips.len(), |clip| answer(&config, clip, pipeline.as_ref(), &spill, progress))?;
        drop(pipeline);
        let head = plain::head(&config.model)?.map(|graph| Stage::new(&graph, &graph.module, Purpose::Plain, true));
        let normalizer = Normalizer::new(spellings.unwrap_or_default());
        Ok(Self { config, clips, normalizer, spill, head: head.transpose()?, warnings: Vec::from_iter(warnings) })
    }

    /// How much speech was state.
    pub fn seconds(&self) -> f64 {
        self.clips.iter().map(|clip| clip.samples).sum::<usize>() as f64 / SAMPLE_RATE as f64
    }

    /// What it wrote for each clip.
    pub fn transcripts(&self) -> impl Iterator<Item = String> {
        self.clips.iter().map(|answer| {
            let texts = answer
                .windows
                .iter()
                .filter_map(|window| Some(self.config.vocabulary()?.decode(&window.text.as_ref()?.choices)));
            texts.collect::<String>().trim().into()
        })
    }

    /// A row for each choice of `text`.
    pub(crate) fn logits(&self, text: &Text) -> Result<Logits> {
        let head = self.head.as_ref().expect("a model that wrote a text has a decoder");
        let shape = [text.choices.len(), self.config.model.dimensions().width];
        let states = Tensor::new(&shape, self.spill.read(text.states, shape[0] * shape[1]).map_err(unspillable)?)?;
        Ok(Logits::of(&head.run(&mut head.session(), vec![states], None)?[0].1))
    }
}

fn answer(
    config: &EvalConfig,
    clip: usize,
    pipeline: Option<&Pipeline>,
    spill: &Spill,
    progress: &Progress,
) -> Result<ClipAnswer> {
    let stride = config.clips.len().div_ceil(config.timed_windows.max(1));
    let timed_windows =
        if clip.is_multiple_of(stride) { config.timed_windows / config.clips.len().div_ceil(stride) } else { 0 };
    let mut answer = ClipAnswer::default();
    for samples in config.read_windows(clip)? {
        let (samples, mut window) = (samples?, WindowAnswer::default());
        if let Some((pipeline, vocabulary)) = pipeline.zip(config.vocabulary()) {
            let (special, forced) = (vocabulary.special(), config.model.prompt());
            let path = pipeline.main.expect("a model with tokens has a decoder");
            let mut decoder = Decoder::new(pipeline, path, pipeline.encode(&samples, &mut [])?);
            answer.language = answer.language.or(forced.language.as_deref().and_then(|code| special.language(code)));
            if answer.language.is_none() && special.multilingual {
                answer.language =
                    greedy::top_language(special, decoder.feed(&[special.start_of_transcript], &mut [])?.last());
            }
            let prompt = special.prompt(answer.language, forced.task);
            if let Some(rules) = TimestampRules::new(vocabulary).filter(|_| answer.windows.len() < timed_windows) {
                let choose = |choices: &[usize], logits: &[f32]| rules.choose(choices, logits);
                window.timed = Some(write(config, &mut decoder, prompt[..prompt.len() - 1].to_vec(), spill, choose)?);
            }
            window.text = Some(write(config, &mut decoder, prompt, spill, |_, logits| greedy::top(logits))?);
        }
        answer.samples += samples.len();
        answer.windows.push(window);
        progress();
    }
    Ok(answer)
}

fn write(
    config: &EvalConfig,
    decoder: &mut Decoder,
    prompt: Vec<usize>,
    spill: &Spill,
    choose: impl Fn(&[usize], &[f32]) -> Option<usize>,
) -> Result<Text> {
    let (mut states, width) = (Vec::new(), config.model.dimensions().width);
    decoder.rewind();
    let choices =
        greedy::write(decoder, prompt.clone(), Vec::new(), config.end(&prompt), |decoder, choices, logits| {
            let latest = decoder.state.outputs[plain::STATES].values();
            choose(choices, logits).inspect(|_| states.extend(&latest[latest.len() - width..]))
        })?;
    if choices.is_empty() {
        return Err(Error::Refused("the plain model's logits are not numbers, so its weights are not sound".into()));
    }
    Ok(Text { prompt, choices, states: spill.append::<f32>(&states).map_err(unspillable)? })
}
