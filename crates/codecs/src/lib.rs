//! File formats that wgc both reads and writes, as plain structs. Nothing here knows the IR or a checkpoint.

pub mod alphabet;
pub mod ctranslate2;
pub mod ggml;
pub mod gguf;
pub mod huggingface;
pub mod json;
pub mod mlx;
pub mod onnx;
pub mod openai;
pub mod safetensors;
pub mod torch;
