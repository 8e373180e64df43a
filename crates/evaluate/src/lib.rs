//! Runs what a target ships over real speech, as its consumer would, and says how far it is from the plain model.
//!
//! A [`Reference`] hears the speech once. It then [verifies](Reference::verify) any number of builds. This checks
//! arithmetic, not any device, and knows a target only by its graphs' [`Signal`](wgc_driver::Signal)s.

mod accuracy;
mod calibrate;
mod decoder;
mod feed;
mod greedy;
mod layers;
mod pipeline;
pub mod plain;
mod probe;
mod reference;
mod score;
mod stage;
mod timestamps;
mod trace;
mod verdict;
mod workers;

pub use accuracy::{Accuracy, ClipAccuracy, Transcripts};
pub use calibrate::{Calibrator, Corpus};
pub use layers::{GraphReport, LayerReport, OutputReport};
pub use reference::{EvalConfig, Reference};
pub use timestamps::Timestamps;
pub use verdict::{Limits, Verification};

/// Hears, on any thread, that one more window of speech has been through one model.
pub type Progress<'a> = dyn Fn() + Sync + 'a;

fn unreadable(error: wgc_speech::Error) -> wgc_driver::Error {
    wgc_driver::Error::Speech(error.into())
}

fn unspillable(error: std::io::Error) -> wgc_driver::Error {
    wgc_driver::Error::write(&std::env::temp_dir())(error)
}
