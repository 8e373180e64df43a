//! The whole wgc command line with one more target: `-o nnef`, Khronos's NNEF as the tract runtime reads it.
//!
//! ```sh
//! cargo run --release --example nnef -- compile tiny -o nnef
//! ```

mod emitter;

use std::process::ExitCode;

use wgc::{Checkpoint, Graph, Plan, Precision, Recipe, Settings, Target};

struct NnefTract;

impl Target for NnefTract {
    fn format(&self) -> &str {
        "nnef"
    }

    fn consumer(&self) -> &str {
        "tract"
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> wgc::Result<Plan> {
        let recipe = Recipe::new(settings, Precision::F32, true);
        let mut plan =
            Plan::new(recipe, "Open the .nnef folder with tract's NNEF loader and its tract_core extension.");
        let encoder = Graph::encoder(checkpoint, &format!("{}-encoder", settings.name), ["mel", "audio"], 1)?;
        plan.add(emitter::Nnef, [encoder]);
        Ok(plan)
    }
}

fn main() -> ExitCode {
    let mut targets = wgc::targets::all();
    targets.push(Box::new(NnefTract));
    wgc::cli::run(targets)
}

#[test]
fn the_emitter_passes_the_suite_for_static_f32_modules() {
    let refused = wgc::suite::check(&emitter::Nnef).unwrap();
    assert_eq!(refused, ["causal", "indices", "half", "int8", "int4", "palettes", "symbolic", "state"]);
}
