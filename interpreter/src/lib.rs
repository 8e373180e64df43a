//! Runs modules of wgc's IR on the CPU.
