//! Runs compiled models over speech: to [`verify`] them, to [`compare`] them, to [`fit`] a size, and to [`calibrate`].
//!
//! It knows a target only by its contract, its graphs' [`Signal`](wgc_driver::Signal)s and, for the real runtime, its
//! [`Program`](wgc_driver::Program). Start at `verify.rs`.

mod accuracy;
mod activity;
mod calibrate;
mod checks;
mod compare;
mod config;
mod derailment;
mod fit;
mod layers;
pub mod plain;
mod probe;
mod reference;
mod runner;
mod runtime;
mod score;
mod stored;
mod timestamps;
mod verify;
mod word_times;
mod workers;

pub use accuracy::{Accuracy, ClipAccuracy, Transcripts, WindowTranscripts};
pub use calibrate::calibrate;
pub use checks::{Check, Fault, FaultKind, Question};
pub use compare::{Comparison, Row, best_model, compare, jobs_for_modes};
pub use derailment::Derailment;
pub use fit::fit;
pub use layers::{GraphReport, LayerReport, OutputReport};
pub use reference::{Reference, SpeechUsed, transcribe};
pub use runtime::{Run, check_runtime};
pub use timestamps::Timestamps;
pub use verify::{Verdict, Verification, VerifyOptions, verify};
pub use word_times::WordTimes;

fn speech_error(error: wgc_speech::Error) -> wgc_driver::Error {
    wgc_driver::Error::Speech(error.into())
}

fn temp_file_error(error: std::io::Error) -> wgc_driver::Error {
    wgc_driver::Error::write(&std::env::temp_dir())(error)
}
