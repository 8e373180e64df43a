//! Chooses the codes of every compressed weight that wgc writes.
//!
//! A [`Scheme`] is one stored form. A [`Mode`] is a value of `--quantize`: it gives each matrix a scheme by its role,
//! and says how much error to expect. A weight is rounded as it streams, unless it carries codes that were chosen from
//! the [`Statistics`] of its input. This crate knows neither Whisper nor any target.

mod blocks;
mod calibrate;
mod fit;
mod integers;
mod lattice;
mod levels;
mod mode;
mod palette;
mod parts;
mod scheme;
mod search;
mod spill;

pub use calibrate::{GptqSolver, MatrixUse, Solution, Statistics, Survey};
pub use mode::{Choice, Matrix, Mode, Tolerance};
pub use parts::{Compressed, parse};
pub use scheme::Scheme;
pub use spill::Spill;
