//! Chooses the codes of every compressed weight that wgc writes.
//!
//! A [`Scheme`] is one stored form. A [`Mode`] is a value of `--quantize`: the usual scheme, and the error to expect.
//! A weight is rounded as it streams, unless its [`Storage`] has [`Codes`] that were chosen from the [`Statistics`] of
//! its input. This crate knows neither Whisper nor any target.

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
mod storage;

pub use calibrate::{Codes, GptqSolver, MatrixUse, RowSample, Sensitivity, Solution, Statistics};
pub use mode::{Mode, Tolerance};
pub use parts::{Compressed, GraphWeight, parse};
pub use scheme::Scheme;
pub use spill::Spill;
pub use storage::Storage;
