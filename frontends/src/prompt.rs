//! What a model's configs say of its prompt: the language and task that they force, and the ids that they expect.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use wgc_codecs::huggingface::read_json;
use wgc_whisper::vocabulary::{SpecialTokens, TokenKind, Vocabulary};
use wgc_whisper::{Checkpoint, Error, Prompt, Provenance, Task, language_code};

/// The mel bins of the only standard models that have 51866 tokens.
const LARGE_V3: (usize, usize) = (128, 51_866);

/// One config, which may be absent. Python's tools write ids as `7` or `7.0`.
struct Config<'a> {
    path: &'a Path,
    keys: BTreeMap<String, Value>,
}

impl<'a> Config<'a> {
    fn read(files: &'a Provenance, name: &'a str) -> Result<Self, Error> {
        let Some(path) = files.side_file(name) else {
            let keys = if name == "generation_config.json" { files.generation.clone() } else { BTreeMap::new() };
            return Ok(Self { path: Path::new(name), keys });
        };
        Ok(Self { path, keys: read_json(path).map_err(|error| Error::SideFile(error.to_string()))? })
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.keys.get(key)?).ok()
    }

    fn id(&self, key: &str) -> Option<usize> {
        self.get::<f64>(key).map(|id| id as usize)
    }

    fn task_id(&self, task: Task) -> Option<usize> {
        Some(*self.get::<BTreeMap<String, f64>>("task_to_id")?.get(&task.to_string())? as usize)
    }

    /// The tokens after the start of the transcript, of which one may be left open.
    fn forced_ids(&self) -> Option<Vec<Option<usize>>> {
        let pairs: Vec<(f64, Option<f64>)> = self.get("forced_decoder_ids")?;
        let at = |place| pairs.iter().find(|pair| pair.0 == f64::from(place)).and_then(|pair| Some(pair.1? as usize));
        Some((1..=3).map(at).collect())
    }
}

fn configs(files: &Provenance) -> Result<[Config<'_>; 2], Error> {
    Ok([Config::read(files, "generation_config.json")?, Config::read(files, "config.json")?])
}

/// Gives a checkpoint the prompt that transformers would use. One that cannot be had costs only a warning, since
/// most targets write no prompt.
pub(crate) fn attach(checkpoint: Checkpoint) -> Checkpoint {
    if checkpoint.dimensions().decoder.is_none() {
        return checkpoint;
    }
    read(&checkpoint).and_then(|prompt| checkpoint.with_prompt(prompt)).unwrap_or_else(|error| {
        let mut provenance = checkpoint.provenance().clone();
        provenance.warnings.push(format!("the language and task in the model's configs are not used: {error}"));
        checkpoint.with_provenance(provenance)
    })
}

/// Names outrank ids, and the generation config outranks the model's.
fn read(checkpoint: &Checkpoint) -> Result<Prompt, Error> {
    let [generation, config] = configs(checkpoint.provenance())?;
    let listed = || generation.get::<[String; 1]>("language").map(|[only]| only);
    let (language, task) = (generation.get::<String>("language").or_else(listed), generation.get::<String>("task"));
    if language.is_some() || task.is_some() {
        let task = if task.is_some_and(|task| task == "translate") { Task::Translate } else { Task::Transcribe };
        return Ok(Prompt::new(language.map(|name| language_code(&name)), task));
    }

    let Some(&[language, task, _]) = generation.forced_ids().or(config.forced_ids()).as_deref() else {
        return Ok(Prompt::default());
    };
    // The stock models end here, so that a target that needs no vocabulary never loads it.
    if generation.get("is_multilingual") == Some(false)
        || language.is_none() && (task.is_none() || task == generation.task_id(Task::Transcribe))
    {
        return Ok(Prompt::default());
    }
    let Some(special) = checkpoint.vocabulary().ok().map(Vocabulary::special).filter(|special| special.multilingual)
    else {
        return Ok(Prompt::default());
    };
    let code = special.languages.iter().find(|(_, id)| Some(*id) == language).map(|(code, _)| code.clone());
    Ok(Prompt::new(code, if task.is_some() && task == special.translate { Task::Translate } else { Task::Transcribe }))
}

/// Refuses special tokens that were placed by the vocabulary's size alone, if anything else about the model
/// disagrees. One token added to a standard vocabulary gives it the size of the next.
pub(crate) fn check_placed_ids(files: &Provenance, mels: usize, vocabulary: &Vocabulary) -> Result<(), Error> {
    let ([generation, config], size) = (configs(files)?, vocabulary.tokens().len());
    let SpecialTokens { no_timestamps, transcribe, previous, multilingual, .. } = *vocabulary.special();
    let stated = [
        ("no_timestamps_token_id", generation.id("no_timestamps_token_id"), no_timestamps),
        ("task_to_id", generation.task_id(Task::Transcribe), transcribe),
        ("prev_sot_token_id", generation.id("prev_sot_token_id"), previous),
    ];
    let forces_english_prompt = |config: &&Config| {
        multilingual && config.forced_ids().is_some_and(|ids| ids == [no_timestamps.map(|id| id - 1), None, None])
    };
    let evidence = match stated.iter().find(|(_, stated, _)| stated.is_some()) {
        Some((_, stated, placed)) if stated == placed => None,
        Some((key, ..)) => Some(format!("{}: {key}", generation.path.display())),
        None if size == LARGE_V3.1 && mels != LARGE_V3.0 => Some(format!("its spectrogram of {mels} bins")),
        None => [&generation, &config]
            .into_iter()
            .find(forces_english_prompt)
            .map(|config| format!("{}: forced_decoder_ids", config.path.display())),
    };
    evidence.map_or(Ok(()), |evidence| {
        Err(Error::NoTokenizer(format!(
            "{evidence} shows that the model does not have the standard vocabulary of {size} tokens. \
             Put its tokenizer.json in the same folder as its weights"
        )))
    })
}

/// Refuses a tokenizer that fits neither the weights nor the configs, as one copied from another model does.
/// Where it fits the weights, the configs' ids are the stale ones.
pub(crate) fn check_listed_ids(files: &Provenance, mels: usize, vocabulary: &Vocabulary) -> Result<(), Error> {
    let (special, size) = (vocabulary.special(), vocabulary.tokens().len());
    let unnamed = vocabulary.tokens().iter().filter(|token| token.kind == TokenKind::Unnamed).count();
    if unnamed == 0 {
        return Ok(());
    }
    let disagreement = |config: &Config| {
        let ids = [
            ("<|notimestamps|>", config.id("no_timestamps_token_id"), special.no_timestamps),
            ("<|transcribe|>", config.task_id(Task::Transcribe), special.transcribe),
            ("<|startoftranscript|>", config.id("decoder_start_token_id"), Some(special.start_of_transcript)),
        ];
        ids.into_iter().find_map(|(token, stated, listed)| {
            let (stated, listed) = stated.zip(listed).filter(|(stated, listed)| stated != listed)?;
            Some(format!("it gives {token} the id {listed}, where {} has {stated}", config.path.display()))
        })
    };
    let configs = configs(files)?;
    let is_unconfirmed = configs[0].id("no_timestamps_token_id").is_none() && (mels, size) == LARGE_V3;
    let by_shape = || is_unconfirmed.then(|| "the weights have the shape of large-v3, which has other ids".into());
    configs.iter().find_map(disagreement).or_else(by_shape).map_or(Ok(()), |evidence| {
        Err(Error::SideFile(format!(
            "this tokenizer is another model's: it names {} of the {size} tokens, and {evidence}. \
             Use the tokenizer that was saved with these weights",
            size - unnamed
        )))
    })
}
