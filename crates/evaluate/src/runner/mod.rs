//! Drives a model's graphs in the interpreter, as their consumer would.

pub(crate) mod decoder;
pub(crate) mod feed;
pub(crate) mod greedy;
pub(crate) mod pipeline;
pub(crate) mod stage;
pub(crate) mod trace;
