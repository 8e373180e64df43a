//! Chooses the codes of every compressed weight that wgc writes.
//!
//! A [`Scheme`] is one stored form. A [`Mode`] is a value of `--quantize`: it gives each matrix a scheme by its role,
//! and says how much error to expect. This crate knows neither Whisper nor any target.

mod blocks;
mod integers;
mod mode;
mod palette;
mod parts;
mod scheme;

pub use blocks::encode_blocks;
pub use mode::{Choice, Matrix, Mode, Tolerance};
pub use parts::parse;
pub use scheme::Scheme;
