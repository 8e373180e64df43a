//! Codes that keep a matrix's output on the inputs that it really gets.
//!
//! A [`Survey`] finds the scheme that a target gives each weight. [`Statistics`] of a matrix's input give a
//! [`GptqSolver`], which solves for the codes. The [`Solution`] becomes a weight that carries them, and whoever asks that
//! weight for that scheme gets them. So no pass, emitter or target knows of calibration.

mod chosen;
mod gptq;
mod statistics;
mod survey;

pub(crate) use chosen::Chosen;
pub use chosen::Solution;
pub use gptq::{GptqSolver, MatrixUse};
pub use statistics::Statistics;
pub use survey::Survey;
