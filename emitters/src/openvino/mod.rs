//! OpenVINO's IR, version 11: a graph in XML and its weights in a plain binary file.

mod attention;
mod integer;
mod net;
mod ops;
mod shared;
mod tokenizer;
mod translator;

use wgc_ir::{Encoding, Module, Node, Op, Result};

use crate::{Emitter, Files, Unit, is_basic};
pub use tokenizer::BytePairTokenizer;
use translator::{Translator, has_state};

/// Writes `STEM.xml` and `STEM.bin` for each module.
pub struct OpenVino {
    keeps_attention: bool,
    declares_dynamic_batch: bool,
}

impl OpenVino {
    /// Uses only ops that OpenVINO 2023.0 has.
    pub fn portable() -> Self {
        Self { keeps_attention: false, declares_dynamic_batch: false }
    }

    /// Keeps attention one op and makes caches the model's state, in the form that OpenVINO's plug-ins recognize.
    /// A module whose caches grow gains the input `beam_idx`. Needs OpenVINO 2023.3.
    pub fn stateful() -> Self {
        Self { keeps_attention: true, declares_dynamic_batch: false }
    }

    /// Declares the first axis of each static input as dynamic. The model still runs only on the module's own shapes.
    pub fn declaring_dynamic_batch(self) -> Self {
        Self { declares_dynamic_batch: true, ..self }
    }
}

impl Emitter for OpenVino {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        match &node.op {
            Op::Attention(_) => self.keeps_attention,
            Op::Cache(cache) => self.keeps_attention && (cache.length.is_none() || module.past_of(node).is_some()),
            Op::Dequantize(Encoding::Affine | Encoding::Grouped) => true,
            Op::Range { .. } | Op::Nonzero { .. } | Op::Select | Op::Linear | Op::LayerNorm { .. } | Op::Gelu => true,
            Op::Round { .. } | Op::Take { .. } => true,
            op => is_basic(op),
        }
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()> {
        for Unit { stem, module } in units {
            let mut net = Translator::new(module, self.declares_dynamic_batch).write()?;
            net.add_info("", metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())));
            if has_state(module) {
                // The CPU's default is an 8-bit cache. Scaled activations keep GPUs and NPUs within f16.
                net.add_info("runtime_options", [("ACTIVATIONS_SCALE_FACTOR", "8.0"), ("KV_CACHE_PRECISION", "f16")]);
            }
            net.save(module.name(), stem, files);
        }
        Ok(())
    }
}
