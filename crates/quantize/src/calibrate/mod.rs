//! Codes that keep a matrix's output on the inputs that it really gets.
//!
//! [`Statistics`] of a matrix's input give a [`GptqSolver`]. Its [`Solution`] is kept on disk as [`Codes`].
//! A matrix's [`Sensitivity`] says what the errors of any codes would cost.

mod codes;
mod gptq;
mod sensitivity;
mod statistics;

pub use codes::{Codes, Solution};
pub use gptq::{GptqSolver, MatrixUse};
pub use sensitivity::{RowSample, Sensitivity};
pub use statistics::Statistics;
