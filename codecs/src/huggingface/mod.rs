//! The JSON side files of a Hugging Face folder.
