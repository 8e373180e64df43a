//! The Core ML, OpenVINO and ONNX writers of wgc.
