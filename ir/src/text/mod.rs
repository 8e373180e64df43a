//! The text form of a module. It is for reading and for tests, not for storage, and may change in any release.
//!
//! ```text
//! module "example"
//! input "x" %0 : f32[1,seq,8]
//! scope "block.0"
//!   %1 = constant(weight("fc.weight", [4,8])) : f32[4,8]
//!   %2 = linear %0 %1 : f32[1,seq,4]
//! tap "block.0" %2 rows
//! output "y" %2
//! ```

mod parse;
mod print;
mod term;

pub use parse::{parse, parse_with};
