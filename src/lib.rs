//! wgc.
