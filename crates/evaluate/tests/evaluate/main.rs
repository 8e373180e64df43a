//! Verifying, on miniature models with faults planted in what ships.

mod planted;
mod sound;
mod support;
mod transcripts;
