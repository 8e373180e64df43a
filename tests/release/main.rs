//! What release 532119f promised to programs and scripts. Never edit these tests to suit a change.
//!
//! They use nothing but the `wgc` library and binary, so they pass on that commit and on every later one.

// They use each conversion and comparison for its own sake.
#![allow(clippy::cmp_owned)]

mod command_line;
mod library;
mod model;
mod outputs;
