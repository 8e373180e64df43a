//! Adds a pass to the built-in targets, which keeps each MLP's activations within a limit.
//!
//! ```sh
//! cargo run --release --example custom_pass -- verify tiny -o coreml
//! ```
//!
//! `verify` then shows, layer by layer, the headroom that this buys and the error that it costs.

use std::process::ExitCode;
use std::sync::Arc;

use wgc::ir::{self, Binary, Module, Op};
use wgc::passes::{Note, Pass};
use wgc::{Checkpoint, Contract, Mode, Plan, Settings, Target, TargetOption};

/// Replaces `gelu(x)` by `min(gelu(x), limit)`.
struct CapActivations {
    limit: f32,
}

impl Pass for CapActivations {
    fn name(&self) -> &str {
        "cap-activations"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> ir::Result<Module> {
        module.rewrite(|builder, node, operands| {
            if node.op != Op::Gelu {
                return Ok(None);
            }
            notes.push(Note::new(&node.scope, "capped", "a large activation could overflow the next layer"));
            let activation = builder.apply(Op::Gelu, operands)?;
            Ok(Some(vec![builder.binary_scalar(Binary::Min, activation, self.limit)?]))
        })
    }
}

/// Any target, with the pass in front of its own.
struct Capped(Box<dyn Target>);

impl Target for Capped {
    fn format(&self) -> &str {
        self.0.format()
    }

    fn consumer(&self) -> &str {
        self.0.consumer()
    }

    fn contract(&self) -> Contract {
        self.0.contract()
    }

    fn quantizations(&self) -> &[&str] {
        self.0.quantizations()
    }

    fn mode(&self, name: &str) -> Option<Mode> {
        self.0.mode(name)
    }

    fn options(&self) -> Vec<TargetOption> {
        self.0.options()
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> wgc::Result<Plan> {
        let mut plan = self.0.plan(checkpoint, settings)?;
        plan.graphs_mut().for_each(|graph| graph.passes.insert(0, Arc::new(CapActivations { limit: 256.0 })));
        Ok(plan)
    }
}

fn main() -> ExitCode {
    wgc::cli::run(wgc::targets::all().into_iter().map(|target| Box::new(Capped(target)) as _).collect())
}
