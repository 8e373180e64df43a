//! Codes that keep a matrix's output on the inputs that it really gets.
//!
//! [`Statistics`] of a matrix's input give a [`GptqSolver`]. Its [`Solution`] is kept on disk as [`Codes`].

mod codes;
mod gptq;
mod statistics;

pub use codes::{Codes, Solution};
pub use gptq::{GptqSolver, MatrixUse};
pub use statistics::Statistics;
