//! One compile, from a [`Target`]'s plan to the files in a folder. Start at [`compile`].

mod calibration;
mod compile;
mod contract;
mod error;
mod fingerprint;
mod graph;
mod input;
pub mod output;
mod program;
mod progress;
mod recipe;
mod request;
mod settings;
mod side_files;
mod size;
pub mod suite;
mod target;
mod weight_plan;

pub use calibration::Calibration;
pub use compile::{Compiled, Emitted, PassStep, Planned, compile, plan_all};
pub use contract::{Arithmetic, Contract, Form, Mixture, Padding, Window};
pub use error::{Error, ErrorKind, Result};
pub use fingerprint::fingerprint;
pub use graph::{Graph, Signal, Signature};
pub use input::{Frontend, assemble, open, open_adapter};
pub use program::{Argument, Command, Companion, LoadTime, Program, Script, ScriptLanguage};
pub use progress::Progress;
pub use recipe::Recipe;
pub use request::{Job, Request};
pub use settings::{HalfRate, Precision, Settings};
pub use side_files::{SideFiles, alignment_heads};
pub use size::{ByteSize, SizeFit};
pub use target::{COMMON_OPTIONS, Group, Plan, Target, TargetOption, can_use};
pub use weight_plan::WeightPlan;

/// wgc's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
