//! Speech as people keep it: recordings and their texts, and how far one transcript is from another.
//!
//! ```
//! use wgc_speech::{Errors, Normalizer, SAMPLE_RATE, Speech};
//!
//! let speech = Speech::built_in();
//! for window in speech.clips()[0].windows(4 * SAMPLE_RATE)? {
//!     assert!(window?.len() <= 4 * SAMPLE_RATE);
//! }
//!
//! let normalizer = Normalizer::new(Default::default());
//! let wanted = normalizer.units("MISTER HALE HAS TWENTY ONE BOOKS", Some("en"));
//! let got = normalizer.units("Mr. Hale had 21 books.", Some("en"));
//! assert_eq!(Errors::between(&wanted, &got).percent(), Some(20.0));
//! # Ok::<(), wgc_speech::Error>(())
//! ```

mod audio;
mod clip;
mod columns;
mod error;
mod find;
mod score;
mod shard;
mod text;

pub use clip::Clip;
pub use error::Error;
pub use find::Speech;
pub use score::{Errors, interval};
pub use text::{Normalizer, Units};

/// Samples a second, in every window.
pub const SAMPLE_RATE: usize = 16_000;
