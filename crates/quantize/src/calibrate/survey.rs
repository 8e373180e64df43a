use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use wgc_ir::{Constant, Derivation, Result};

use crate::Scheme;
use crate::search::lock;

/// A weight that notes the schemes which it is asked for.
pub struct Survey {
    weight: Constant,
    asked: Mutex<HashSet<Scheme>>,
}

impl Survey {
    /// The same weight, under watch.
    pub fn watch(weight: &Constant) -> Constant {
        weight.derive(weight.dtype(), weight.shape(), Self { weight: weight.clone(), asked: Mutex::default() })
    }

    /// The scheme that a watched weight was asked for, if there was exactly one.
    pub fn scheme(watched: &Constant) -> Option<Scheme> {
        let asked = lock(&watched.derivation::<Self>()?.0.asked);
        asked.iter().next().copied().filter(|_| asked.len() == 1)
    }

    pub(crate) fn note(weight: &Constant, scheme: Scheme) {
        if let Some((survey, _)) = weight.derivation::<Self>() {
            lock(&survey.asked).insert(scheme);
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("watched")
    }
}

impl Derivation for Survey {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.weight.read_rows(rows, out)
    }
}
