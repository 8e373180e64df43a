use wgc_ir::{Constant, Result};

use crate::{Codes, Compressed, Scheme};

/// How one matrix is stored, and why.
#[derive(Clone)]
#[non_exhaustive]
pub struct Storage {
    /// `None` leaves it in floating point.
    pub scheme: Option<Scheme>,
    /// For the user.
    pub reason: &'static str,
    /// The scale of the layer norm whose result it multiplies. A search for scales spares the columns that this makes large.
    pub norm: Option<Constant>,
    /// The KL divergence that it is estimated to add, if that was measured.
    pub cost: Option<f64>,
    /// What calibration chose.
    pub codes: Option<Codes>,
}

impl Storage {
    /// Plain rounding to this scheme.
    pub fn new(scheme: Option<Scheme>, reason: &'static str) -> Self {
        Self { scheme, reason, norm: None, cost: None, codes: None }
    }

    /// The matrix, or some of its rows, compressed. One that has changed since calibration is rounded.
    pub fn compress(&self, weight: &Constant) -> Result<Option<Compressed>> {
        let compress = |scheme| {
            let codes = self.codes.as_ref().filter(|codes| codes.lattice.scheme == scheme);
            Compressed::with_hints(weight, scheme, self.norm.as_ref(), codes.and_then(|codes| codes.of(weight)))
        };
        self.scheme.map(compress).transpose()
    }
}
