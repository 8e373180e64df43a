//! The IR rewrites of wgc.
