//! The whole wgc command line with a plug-in for Khronos's NNEF: a front end, and `-o nnef` as the tract runtime reads
//! it, with an option and a quantization of its own.
//!
//! ```sh
//! cargo run --release --example nnef -- verify tiny -o nnef --quantize bf16 --input-name features
//! ```

mod emitter;
mod frontend;

use std::ops::Range;
use std::process::ExitCode;

use wgc::ir::{Constant, Leaf, LeafError};
use wgc::{Checkpoint, Error, Graph, Mode, Plan, Precision, Recipe, Settings, Target, TargetOption};

const INPUT_NAME: TargetOption =
    TargetOption::value("input-name", "NAME", "What the graph calls its input [default: mel]");

struct NnefTract;

impl Target for NnefTract {
    fn format(&self) -> &str {
        "nnef"
    }

    fn consumer(&self) -> &str {
        "tract"
    }

    fn quantizations(&self) -> &[&str] {
        &["bf16"]
    }

    fn mode(&self, _: &str) -> Option<Mode> {
        let mut mode = Mode::custom("bf16");
        mode.tolerance = Mode::INT8.tolerance;
        Some(mode)
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![INPUT_NAME]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> wgc::Result<Plan> {
        let input = settings.options.get(INPUT_NAME.name).map_or("mel", String::as_str);
        if input.is_empty() || !input.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_') {
            return Err(Error::Settings(format!("{input:?} is no name in NNEF. Give --input-name letters only")));
        }
        let model = checkpoint.map_weights(|name, weight| match settings.quantization {
            Some(_) if weight.shape().len() > 1 => Constant::lazy("bf16", name, weight.shape(), Bf16(weight.clone())),
            _ => weight.clone(),
        })?;
        let recipe = Recipe::new(settings, Precision::F32, true);
        let mut plan =
            Plan::new(recipe, "Open the .nnef folder with tract's NNEF loader and its tract_core extension.");
        plan.add(emitter::Nnef, [Graph::encoder(&model, &format!("{}-encoder", settings.name), [input, "audio"], 1)?]);
        Ok(plan)
    }
}

/// A weight whose lower 16 bits are rounded away, so that the archive which NNEF is shipped as packs to half.
struct Bf16(Constant);

impl Leaf for Bf16 {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        self.0.read_rows(rows, out)?;
        out.iter_mut().for_each(|value| *value = f32::from_bits((value.to_bits() + 0x8000) & !0xffff));
        Ok(())
    }
}

fn main() -> ExitCode {
    let mut targets = wgc::targets::all();
    targets.push(Box::new(NnefTract));
    wgc::cli::CommandLine::new(targets).frontend(frontend::NnefTensors).run()
}
