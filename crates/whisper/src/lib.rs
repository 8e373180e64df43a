//! Whisper, apart from any file format or back end: a [`Checkpoint`], and the functions that are built from one.

mod alignment;
mod checkpoint;
mod error;
mod formula;
mod language;
pub mod mel;
pub mod miniature;
mod network;
mod provenance;
mod shapes;
pub mod vocabulary;
mod weight_id;

pub use checkpoint::Checkpoint;
pub use error::Error;
pub use formula::sinusoids;
pub use language::{Prompt, Task, language_code, stock_languages};
pub use network::{Decoded, Decoding};
pub use provenance::Provenance;
pub use shapes::{Dimensions, HeadCounts, Stack};
pub use weight_id::{AttentionKind, Half, Part, WeightId};
