//! Weights that keep their names inside a graph. A file may store two equal ones once, and each gets codes of its own.

use std::fmt;
use std::ops::Range;

use wgc_driver::Result;
use wgc_ir::{Constant, Derivation};
use wgc_whisper::Checkpoint;

struct Named(String, Constant);

pub(super) fn with_names(model: &Checkpoint) -> Result<Checkpoint> {
    Ok(model.map_weights(|name, weight| {
        weight.derive(weight.dtype(), weight.shape(), Named(name.into(), weight.clone()))
    })?)
}

pub(super) fn name_of(weight: &Constant) -> &str {
    &weight.derivation::<Named>().expect("a plain graph holds its model's weights").0.0
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Derivation for Named {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> wgc_ir::Result<()> {
        self.1.read_rows(rows, out)
    }
}
