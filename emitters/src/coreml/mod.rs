//! Core ML programs, as a package and as the compiled bundle that Apple's `coremlc` would make of it.

mod bundle;
mod mil;
mod ops;
mod program;
mod text;

use prost::Message;
use serde_json::json;
use wgc_ir::{Call, Encoding, Module, Node, Op, Result};

use crate::{Contents, Emitter, Files, Unit, is_basic};
use program::{ProgramWriter, is_stored};

/// Writes `STEM.mlpackage` and `STEM.mlmodelc` for each module. The two share their weights.
#[derive(Default)]
pub struct CoreMl {
    bundle_stem: Option<String>,
    compiled_only: bool,
}

impl CoreMl {
    /// Gives the compiled bundle another stem than its package. Such an emitter serves one module.
    pub fn bundle_stem(self, stem: &str) -> Self {
        Self { bundle_stem: Some(stem.into()), ..self }
    }

    /// Whether to leave the package out.
    pub fn compiled_only(self, compiled_only: bool) -> Self {
        Self { compiled_only, ..self }
    }
}

impl Emitter for CoreMl {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        match (&node.op, node.call()) {
            (_, Call::Linear { x, weight, bias }) => {
                module.type_of(x).rank() <= 3
                    && is_stored(module, weight)
                    && bias.is_none_or(|bias| is_stored(module, bias))
            }
            (_, Call::Select { a, b, .. }) => {
                [a, b].iter().any(|&choice| module.type_of(choice) == module.type_of(node.result()))
            }
            (
                Op::Dequantize(Encoding::Affine | Encoding::Palette) | Op::Einsum | Op::LayerNorm { .. } | Op::Gelu,
                _,
            ) => true,
            (Op::AveragePairs { axis: 3 }, _) => module.type_of(node.result()).rank() == 4,
            (Op::RepeatTwice { .. }, _) => true,
            (op, _) => is_basic(op),
        }
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()> {
        for Unit { stem, module } in units {
            let (model, weights) = ProgramWriter::new(module).write(metadata)?;
            let encoded = model.encode_to_vec();
            let bundle = format!("{}.mlmodelc", self.bundle_stem.as_ref().unwrap_or(stem));
            let (bundle_files, bundle_weights) =
                (bundle::files(&model, &encoded), format!("{bundle}/weights/weight.bin"));
            if self.compiled_only {
                files.add(&bundle_weights, weights);
            } else {
                let package_weights = add_package(&format!("{stem}.mlpackage"), encoded, weights, files);
                files.link(&bundle_weights, &package_weights);
            }
            bundle_files.into_iter().for_each(|(name, bytes)| files.add(&format!("{bundle}/{name}"), bytes));
        }
        Ok(())
    }
}

/// Returns the path of the package's weights.
fn add_package(package: &str, model: Vec<u8>, weights: Contents, files: &mut Files) -> String {
    // Readers treat these as opaque, so fixed ones keep the output reproducible.
    let (model_id, weights_id) = ("00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002");
    let item = |name: &str, description: &str| json!({"author": "com.apple.CoreML", "description": description, "name": name, "path": format!("com.apple.CoreML/{name}")});
    let manifest = json!({
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": {
            model_id: item("model.mlmodel", "CoreML Model Specification"),
            weights_id: item("weights", "CoreML Model Weights"),
        },
        "rootModelIdentifier": model_id,
    });
    let weights_path = format!("{package}/Data/com.apple.CoreML/weights/weight.bin");
    files.add(&format!("{package}/Manifest.json"), format!("{manifest:#}\n"));
    files.add(&format!("{package}/Data/com.apple.CoreML/model.mlmodel"), model);
    files.add(&weights_path, weights);
    weights_path
}
