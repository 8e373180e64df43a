//! Writes the emitter suite for each built-in emitter, with its numbers, so that a real runtime can be held to them.
//!
//! Usage: `suite OUT_DIR`. Each case lies in `OUT_DIR/EMITTER/CASE`, beside a `case.json`.

use std::error::Error;
use std::path::PathBuf;

use serde_json::{Value, json};
use wgc::emit::{CoreMl, Emitter, Onnx, OpenVino};
use wgc::ir::{Module, Port, Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: suite OUT_DIR")?);
    let emitters: [(&str, &dyn Emitter); 4] = [
        ("coreml", &CoreMl::default()),
        ("onnx", &Onnx::new("weights.bin")),
        ("openvino", &OpenVino::portable()),
        ("openvino-stateful", &OpenVino::stateful()),
    ];
    for (name, emitter) in emitters {
        let refused = wgc::suite::check_with(emitter, &root.join(name), |case, folder| {
            let inputs = describe(&case.module, case.module.inputs(), &case.inputs);
            let outputs = describe(&case.module, case.module.outputs(), &case.expected);
            let numbers = json!({"inputs": inputs, "outputs": outputs, "tolerance": case.tolerance});
            std::fs::write(folder.join("case.json"), numbers.to_string())?;
            Ok(None)
        })?;
        println!("{name} refuses {refused:?}");
    }
    Ok(())
}

fn describe(module: &Module, ports: &[Port], tensors: &[Tensor]) -> Value {
    let entry = |(port, tensor): (&Port, &Tensor)| {
        let dtype = module.type_of(port.value).dtype.to_string();
        json!({"name": port.name, "dtype": dtype, "shape": tensor.shape(), "values": tensor.values()})
    };
    ports.iter().zip(tensors).map(entry).collect()
}
