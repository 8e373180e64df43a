use std::collections::HashMap;
use std::fmt;

use wgc_ir::Constant;
use wgc_whisper::Checkpoint;

use crate::Result;

/// What listening to speech made of one model's weights, for one target and mode.
#[derive(Clone, Default)]
pub struct Calibration {
    /// Names the speech, whatever its files are called.
    pub digest: String,
    /// By name: matrices that carry their codes, and the vectors that make up for them.
    pub weights: HashMap<String, Constant>,
}

impl Calibration {
    pub(crate) fn apply(&self, checkpoint: &Checkpoint) -> Result<Checkpoint> {
        Ok(checkpoint.map_weights(|name, weight| self.weights.get(name).unwrap_or(weight).clone())?)
    }
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Calibration({})", self.digest)
    }
}
