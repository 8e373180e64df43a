//! wgc.
fn main() {}
