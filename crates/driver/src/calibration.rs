use std::collections::{BTreeSet, HashMap};
use std::fmt;

use wgc_ir::Constant;
use wgc_quantize::Codes;
use wgc_whisper::{Checkpoint, WeightId};

use crate::{Error, Result, fingerprint};

/// What calibrating found for one model in one mode.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Calibration {
    /// The model's [`fingerprint`].
    pub model: String,
    /// The SHA-256 of the speech's samples, whatever its files are called.
    pub digest: String,
    /// How many of the user's clips it ran on.
    pub clips: usize,
    /// Their length, less any windows without speech.
    pub seconds: f64,
    /// The digest of each clip that it ran on, the built-in one too. Accuracy is not measured on these.
    pub clip_digests: BTreeSet<[u8; 32]>,
    /// The chosen codes.
    pub codes: HashMap<WeightId, Codes>,
    /// Biases that take up the codes' mean error, and weights that outliers were moved between.
    pub adjusted: HashMap<WeightId, Constant>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl Calibration {
    /// `model` with the adjusted weights. `source` is the same with its whole window.
    pub(crate) fn adjust(&self, source: &Checkpoint, model: &Checkpoint) -> Result<Checkpoint> {
        if self.model != fingerprint(source)? {
            return Err(Error::Settings("these settings were calibrated for another model. Calibrate again".into()));
        }
        let by_name: HashMap<_, _> = self.adjusted.iter().map(|(id, weight)| (id.to_string(), weight)).collect();
        Ok(model.map_weights(|name, weight| by_name.get(name).copied().unwrap_or(weight).clone())?)
    }
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Calibration({})", self.digest)
    }
}
