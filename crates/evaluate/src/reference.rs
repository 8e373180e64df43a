//! What the plain f32 model makes of the speech. It is computed once, however many compiles are held against it.

use serde::Serialize;
use wgc_driver::{Compiled, Error, Progress, Result};
use wgc_interpreter::Tensor;
use wgc_quantize::Spill;
use wgc_speech::{Normalizer, SAMPLE_RATE, Speech, Units};
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, Task};

use crate::activity::is_steady;
use crate::config::EvalConfig;
use crate::runner::decoder::{Decoder, Logits};
use crate::runner::greedy;
use crate::runner::pipeline::{Pipeline, PipelineConfig};
use crate::runner::stage::{Purpose, Stage};
use crate::timestamps::TimestampRules;
use crate::{VerifyOptions, plain, temp_file_error, word_times, workers};

/// A window has no speech if Whisper gives that more than this probability, and writes no more than a few tokens.
const NO_SPEECH_PROBABILITY: f64 = 0.6;
const FEW_TOKENS: usize = 8;

/// The plain model's transcripts and logits for some speech.
pub struct Reference {
    pub(crate) config: EvalConfig,
    pub(crate) clips: Vec<ReferenceClip>,
    normalizer: Normalizer,
    spill: Spill,
    head: Option<Stage>,
    /// What could not be checked, and why.
    pub warnings: Vec<String>,
}

/// The speech that figures were measured on.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SpeechUsed {
    /// How many clips.
    pub clips: usize,
    /// Their length.
    pub seconds: f64,
}

#[derive(Default)]
pub(crate) struct ReferenceClip {
    /// The id of the language that was forced or detected.
    pub language: Option<usize>,
    pub windows: Vec<ReferenceWindow>,
}

/// Without a decoder or its tokens, it has no text.
#[derive(Default)]
pub(crate) struct ReferenceWindow {
    pub samples: usize,
    pub has_speech: bool,
    pub text: Option<Text>,
    /// The text with timestamps.
    pub timed: Option<Text>,
    /// When each token of `text` starts, if word times are checked.
    pub token_times: Vec<f64>,
}

pub(crate) struct Text {
    pub prompt: Vec<usize>,
    /// Each choice after the prompt, the end of the text included.
    pub choices: Vec<usize>,
    /// Where in the spill file the decoder's last state for each choice lies.
    states: u64,
}

/// What a model writes for each clip in wgc's interpreter, in f32 and with greedy decoding.
pub fn transcribe(model: &Checkpoint, speech: &Speech, progress: &dyn Progress) -> Result<Vec<String>> {
    let vocabulary = model.vocabulary()?;
    let reference = Reference::with_config(EvalConfig::plain(model.clone(), speech.clips().to_vec()), 0, progress)?;
    let spell = |clip: &ReferenceClip| {
        let texts = clip.windows.iter().filter_map(|window| window.text.as_ref());
        String::from_iter(texts.map(|text| vocabulary.decode(&text.choices))).trim().into()
    };
    Ok(reference.clips.iter().map(spell).collect())
}

impl Reference {
    /// Transcribes all the speech, so that any of these compiles can be [verified](Self::verify).
    /// They are of one model, with one prompt, and their consumers pad alike.
    pub fn new(
        compiled: &[Compiled],
        speech: &Speech,
        options: &VerifyOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Self::with_config(EvalConfig::new(compiled, speech, options)?, compiled.len(), progress)
    }

    /// The task that it starts also covers verifying this many compiles.
    fn with_config(config: EvalConfig, compiles: usize, progress: &dyn Progress) -> Result<Self> {
        let mut warnings = Vec::from_iter(match config.model.dimensions().decoder.map(|_| config.model.vocabulary()) {
            Some(Ok(vocabulary)) => vocabulary.warning(),
            Some(Err(error @ wgc_whisper::Error::NoTokenizer(_))) => Some(format!("there are no transcripts: {error}")),
            Some(Err(error)) => return Err(error.into()),
            None => Some("there are no transcripts: the model has no decoder".into()),
        });
        if config.calibration_clips > 0 && !config.has_only_calibration_clips {
            let (used, all) = (config.calibration_clips, config.calibration_clips + config.clips.len());
            warnings.push(format!(
                "the model was calibrated on {used} of the {all} clips, so those are left out of the figures"
            ));
        }
        let spellings = config.model.provenance().side_file("normalizer.json").map(wgc_codecs::huggingface::read_json);
        let spellings = spellings.transpose().map_err(|error| wgc_whisper::Error::SideFile(error.to_string()))?;

        let (spill, windows) = (Spill::new().map_err(temp_file_error)?, config.windows()?);
        // Each compile also takes a step for its layers, and one for each clip in the real runtime.
        let runs = if config.options.run { config.clips.len() } else { 0 };
        progress.start((windows + (windows + 1 + runs) * compiles) as u64);
        progress.describe("reference");
        let plain = PipelineConfig {
            alignment_heads: &config.alignment_heads,
            padding: config.padding,
            ..PipelineConfig::plain(&config.model, windows)
        };
        let pipeline = config.vocabulary().map(|_| Pipeline::new(plain)).transpose()?;
        let clips = workers::map(config.clips.len(), |clip| {
            transcribe_clip(&config, clip, pipeline.as_ref(), &spill, progress)
        })?;
        drop(pipeline);
        let head = plain::head(&config.model)?.map(|graph| Stage::new(&graph, &graph.module, Purpose::Plain, true));
        let normalizer = Normalizer::new(spellings.unwrap_or_default());
        Ok(Self { config, clips, normalizer, spill, head: head.transpose()?, warnings })
    }

    /// How much speech it ran on.
    pub fn speech_used(&self) -> SpeechUsed {
        let samples: usize = self.windows().map(|window| window.samples).sum();
        SpeechUsed { clips: self.clips.len(), seconds: samples as f64 / SAMPLE_RATE as f64 }
    }

    pub(crate) fn windows(&self) -> impl Iterator<Item = &ReferenceWindow> {
        self.clips.iter().flat_map(|clip| &clip.windows)
    }

    /// The code of the language that was forced or detected for a clip.
    pub(crate) fn language(&self, clip: usize) -> Option<&str> {
        let languages = &self.config.vocabulary()?.special().languages;
        languages.iter().find(|(_, id)| Some(*id) == self.clips[clip].language).map(|(code, _)| code.as_str())
    }

    fn written_language(&self, clip: usize) -> Option<&str> {
        let is_english =
            !self.config.vocabulary()?.special().multilingual || self.config.model.prompt().task == Task::Translate;
        if is_english { Some("en") } else { self.language(clip) }
    }

    /// A transcript of a clip, normalized for counting.
    pub(crate) fn units(&self, clip: usize, text: &str) -> Units {
        self.normalizer.units(text, self.written_language(clip))
    }

    /// What is said in a clip. The built-in one is English, whatever the model is told to write.
    pub(crate) fn given_text(&self, clip: usize) -> Option<&str> {
        let given = &self.config.clips[clip];
        given.text().filter(|_| given.path().is_some() || self.written_language(clip) == Some("en"))
    }

    /// A row for each choice of `text`.
    pub(crate) fn logits(&self, text: &Text) -> Result<Logits> {
        let head = self.head.as_ref().expect("a model that wrote a text has a decoder");
        let shape = [text.choices.len(), self.config.model.dimensions().width];
        let states = Tensor::new(&shape, self.spill.read(text.states, shape[0] * shape[1]).map_err(temp_file_error)?)?;
        Ok(Logits::of(&head.run(&mut head.session(), vec![states], None)?[0].1))
    }
}

fn transcribe_clip(
    config: &EvalConfig,
    clip: usize,
    pipeline: Option<&Pipeline>,
    spill: &Spill,
    progress: &dyn Progress,
) -> Result<ReferenceClip> {
    let stride = config.clips.len().div_ceil(config.timed_windows.max(1));
    let timed_windows =
        if clip.is_multiple_of(stride) { config.timed_windows / config.clips.len().div_ceil(stride) } else { 0 };
    let mut result = ReferenceClip::default();
    for samples in config.read_windows(clip)? {
        let samples = samples?;
        let mut window =
            ReferenceWindow { samples: samples.len(), has_speech: !is_steady(&samples), ..Default::default() };
        if let Some((pipeline, vocabulary)) = pipeline.zip(config.vocabulary()) {
            let path = pipeline.main.expect("a model with tokens has a decoder");
            let mut decoder = Decoder::new(pipeline, path, pipeline.encode(&samples, &mut [])?);
            let is_timed = result.windows.len() < timed_windows;
            window.decode(config, vocabulary, &mut decoder, &mut result.language, is_timed, spill)?;
        }
        result.windows.push(window);
        progress.step(1)?;
    }
    Ok(result)
}

impl ReferenceWindow {
    fn decode(
        &mut self,
        config: &EvalConfig,
        vocabulary: &Vocabulary,
        decoder: &mut Decoder,
        language: &mut Option<usize>,
        is_timed: bool,
        spill: &Spill,
    ) -> Result<()> {
        let (special, forced) = (vocabulary.special(), config.model.prompt());
        let first = decoder.feed(&[special.start_of_transcript], &mut [])?;
        let given = forced.language.as_deref().and_then(|code| special.language(code));
        *language = language.or(given).or_else(|| greedy::top_language(special, first.last()));
        let prompt = special.prompt(*language, forced.task);
        if let Some(rules) = TimestampRules::new(vocabulary).filter(|_| is_timed) {
            let choose = |choices: &[usize], logits: &[f32]| rules.choose(choices, logits);
            self.timed = Some(write(config, decoder, prompt[..prompt.len() - 1].to_vec(), spill, choose)?);
        }
        let text = write(config, decoder, prompt, spill, |_, logits| greedy::top(logits))?;
        let no_speech =
            special.no_speech.and_then(|id| greedy::log_softmax(first.last()).nth(id)).map_or(0.0, f64::exp);
        self.has_speech &= no_speech <= NO_SPEECH_PROBABILITY || text.choices.len() > FEW_TOKENS;
        if self.has_speech && text.choices.last() == Some(&special.end_of_text) {
            self.token_times = word_times::token_times(&decoder.alignment, text.prompt.len(), self.samples);
        }
        self.text = Some(text);
        Ok(())
    }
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
    Ok(Text { prompt, choices, states: spill.append::<f32>(&states).map_err(temp_file_error)? })
}
