//! File formats that wgc both reads and writes, as plain structs. Nothing here knows the IR or a checkpoint.

pub mod alphabet;
pub mod ggml;
pub mod huggingface;
pub mod json;
pub mod onnx;
