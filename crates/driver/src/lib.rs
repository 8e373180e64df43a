//! One compile, from a [`Target`]'s plan to the files in a folder. Start at [`compile`].
//!
//! `wgc-api` picks the items that are promised. The others serve the command line and `wgc-evaluate`.

mod calibration;
mod compile;
mod error;
mod fingerprint;
mod graph;
mod input;
pub mod output;
mod recipe;
mod settings;
mod side_files;
pub mod suite;
mod target;

pub use calibration::Calibration;
pub use compile::{Build, Compiled, Emitted, PassStep, Planned, compile};
pub use error::{Error, ErrorKind, Result};
pub use graph::{Graph, Signal, Signature};
pub use input::{Frontend, assemble, open, open_adapter};
pub use recipe::Recipe;
pub use settings::{Precision, Settings};
pub use target::{Group, Plan, Target, TargetOption};

/// wgc's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
