//! The checkpoint readers of wgc.
