//! Tells models apart without reading them.

use sha2::{Digest, Sha256};
use wgc_whisper::Checkpoint;

use crate::Result;

/// A digest of the first row of each weight. Training that changes a weight changes that row too, and the file that the
/// weights came from does not count.
pub fn fingerprint(checkpoint: &Checkpoint) -> Result<String> {
    let mut digest = Sha256::new();
    for (name, weight) in checkpoint.weights() {
        digest.update(format!("{name}{:?}", weight.shape()));
        weight.rows(0..1)?.to_vec()?.iter().for_each(|value| digest.update(value.to_le_bytes()));
    }
    Ok(hex::encode(&digest.finalize()[..8]))
}
