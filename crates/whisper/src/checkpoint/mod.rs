mod window;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;
use std::sync::{Arc, LazyLock};

use wgc_ir::Constant;

use crate::vocabulary::Vocabulary;
use crate::{Dimensions, Error, Half, HeadCounts, Part, Prompt, Provenance, Task, WeightId, mel};

const UNTIED_OUTPUT: WeightId = Half::Decoder.weight(Part::Logits);

/// A vocabulary that is loaded at its first use, or the reason why it could not be.
type LazyVocabulary = LazyLock<Loaded, Box<dyn FnOnce() -> Loaded + Send>>;
type Loaded = Result<Vocabulary, Error>;

/// A whole Whisper model whose weights have not been read yet. Cloning is cheap.
///
/// Weights have the names that transformers' `WhisperModel` gives them, such as `encoder.layers.0.fc1.weight`.
#[derive(Clone)]
pub struct Checkpoint {
    dimensions: Dimensions,
    weights: BTreeMap<String, (WeightId, Constant)>,
    mel_filters: Constant,
    vocabulary: Arc<LazyVocabulary>,
    provenance: Provenance,
    prompt: Prompt,
    /// How many positions at the end of its window must hold no speech.
    reserved_positions: usize,
}

impl Checkpoint {
    /// Checks that `weights` are exactly the tensors of one Whisper model, or of its encoder.
    pub fn new(mut weights: BTreeMap<String, Constant>, heads: HeadCounts) -> Result<Self, Error> {
        let dimensions = Dimensions::of(&weights, heads)?;
        let untied = weights.contains_key(&UNTIED_OUTPUT.to_string()) && dimensions.decoder.is_some();
        let output = untied.then(|| (UNTIED_OUTPUT, vec![dimensions.vocabulary, dimensions.width]));
        let mut checked = BTreeMap::new();
        for (id, shape) in dimensions.tensors().chain(output) {
            let name = id.to_string();
            let weight = weights.remove(&name).ok_or_else(|| Error::Missing(name.clone()))?;
            check_shape(&name, &weight, &shape)?;
            checked.insert(name, (id, weight));
        }
        match weights.keys().next() {
            Some(extra) => Err(Error::Unsupported(format!(
                "tensor {extra} is no part of Whisper, and leaving it out could change the model. \
                 Merge it into the weights, or remove it"
            ))),
            None => {
                let vocabulary = defer(dimensions.vocabulary, Vocabulary::standard);
                let (provenance, prompt) = Default::default();
                Ok(Self {
                    dimensions,
                    weights: checked,
                    mel_filters: mel::filters(dimensions.mels),
                    vocabulary,
                    provenance,
                    prompt,
                    reserved_positions: 0,
                })
            }
        }
    }

    /// Records where the checkpoint came from.
    pub fn with_provenance(self, provenance: Provenance) -> Self {
        Self { provenance, ..self }
    }

    /// Replaces Whisper's mel filters, if others are given.
    pub fn with_mel_filters(self, filters: Option<Constant>) -> Result<Self, Error> {
        let Some(mel_filters) = filters else { return Ok(self) };
        check_shape("mel filters", &mel_filters, self.mel_filters.shape())?;
        Ok(Self { mel_filters, ..self })
    }

    /// The `[mels, 201]` filters that make its spectrogram.
    pub fn mel_filters(&self) -> &Constant {
        &self.mel_filters
    }

    /// Replaces the standard vocabulary. `load` gets the number of tokens, and runs only if they are needed.
    pub fn with_vocabulary(self, load: impl FnOnce(usize) -> Result<Vocabulary, Error> + Send + 'static) -> Self {
        Self { vocabulary: defer(self.dimensions.vocabulary, load), ..self }
    }

    /// The tokens: those that came with the model, or else the standard ones for its size. The first call reads them.
    pub fn vocabulary(&self) -> Result<&Vocabulary, Error> {
        LazyLock::force(&self.vocabulary).as_ref().map_err(Error::clone)
    }

    /// The language and the task that the model's configs force.
    pub fn prompt(&self) -> &Prompt {
        &self.prompt
    }

    /// The same model with another prompt, if it has tokens for that. An English-only one takes `en`, and needs none.
    pub fn with_prompt(&self, mut prompt: Prompt) -> Result<Self, Error> {
        // An encoder alone, or a model whose tokens are unknown, leaves the check to the consumer.
        if prompt != Prompt::default() {
            let special = self.vocabulary().ok().map(Vocabulary::special);
            let known: Vec<&str> = match special {
                Some(special) if special.multilingual => special.languages.iter().map(|(code, _)| &**code).collect(),
                Some(_) => vec!["en"],
                None => crate::stock_languages().collect(),
            };
            if let Some(code) = prompt.language.as_deref().filter(|code| !known.contains(code)) {
                let advice = match code.split_once(['-', '_']).filter(|(language, _)| known.contains(language)) {
                    Some((language, _)) => format!("Leave out the region, and give {language}"),
                    None => format!("It has: {}", known.join(" ")),
                };
                return Err(Error::Unsupported(format!("this model has no language {code:?}. {advice}")));
            }
            if prompt.task == Task::Translate && special.is_some_and(|ids| !ids.multilingual || ids.translate.is_none())
            {
                return Err(Error::Unsupported("this model cannot translate".into()));
            }
            prompt.language.take_if(|_| special.is_some_and(|special| !special.multilingual));
        }
        Ok(Self { prompt, ..self.clone() })
    }

    /// Where the checkpoint came from.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// The model's sizes.
    pub fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }

    /// One weight, by name.
    pub fn weight(&self, name: &str) -> Option<&Constant> {
        self.weights.get(name).map(|(_, weight)| weight)
    }

    /// Every weight, in order of name.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Constant)> {
        self.weights.iter().map(|(name, (_, weight))| (name.as_str(), weight))
    }

    /// The same, by id. A checkpoint can also be indexed by one.
    pub fn weights_by_id(&self) -> impl Iterator<Item = (WeightId, &Constant)> {
        self.weights.values().map(|(id, weight)| (*id, weight))
    }

    /// The matrix that gives the logits: its own, or else the token embedding.
    pub fn output_id(&self) -> WeightId {
        self.untied_output().map_or(Half::Decoder.weight(Part::TokenEmbedding), |_| UNTIED_OUTPUT)
    }

    /// The matrix that gives the logits, if it is not the token embedding.
    pub fn untied_output(&self) -> Option<&Constant> {
        self.weight(&UNTIED_OUTPUT.to_string())
    }

    /// The same model with each weight replaced by an `f32` constant of the same shape.
    pub fn map_weights(&self, mut replace: impl FnMut(&str, &Constant) -> Constant) -> Result<Self, Error> {
        let mut replaced = self.clone();
        for (name, (_, weight)) in &mut replaced.weights {
            let new = replace(name, weight);
            check_shape(name, &new, weight.shape())?;
            *weight = new;
        }
        Ok(replaced)
    }
}

impl Index<WeightId> for Checkpoint {
    type Output = Constant;

    fn index(&self, id: WeightId) -> &Constant {
        &self.weights[&id.to_string()].1
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("dimensions", &self.dimensions).finish_non_exhaustive()
    }
}

fn defer(size: usize, load: impl FnOnce(usize) -> Result<Vocabulary, Error> + Send + 'static) -> Arc<LazyVocabulary> {
    Arc::new(LazyLock::new(Box::new(move || match size {
        0 => Err(Error::NoTokenizer("an encoder alone has no vocabulary. Use the whole model".into())),
        _ => load(size),
    })))
}

fn check_shape(name: &str, weight: &Constant, expected: &[usize]) -> Result<(), Error> {
    if weight.shape() == expected {
        return Ok(());
    }
    let tensor = weight.origin().map_or(name, |(_, stored_name)| stored_name).into();
    Err(Error::Misshapen { tensor, found: weight.shape().to_vec(), expected: format!("{expected:?}") })
}
