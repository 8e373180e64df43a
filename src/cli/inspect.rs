//! `wgc inspect`, which reads headers and side files but, unless it fits a size or calibrates, no weight.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;
use wgc_driver::{PassStep, Planned, output};
use wgc_evaluate::plain;

use super::arguments::InspectArguments;
use super::console::{self, Console};
use super::failure::Outcome;
use super::model::{self, Identity, OpenedModel};
use super::plugins::Plugins;
use super::summary::Summary;
use super::{build, jobs};
use crate::ir::{Module, Op};
use crate::passes::Note;
use crate::whisper::Stack;
use crate::{Checkpoint, Compiled, Result, Settings, Target};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    container: &'a str,
    dtypes: &'a [String],
    parameters: u64,
    mels: usize,
    width: usize,
    encoder: Half,
    decoder: Option<Half>,
    vocabulary: usize,
    /// Where the tokens' text comes from, or why there is none.
    tokenizer: String,
    language: Option<&'a str>,
    task: String,
    tied_output: bool,
    weight_files: Vec<String>,
    side_files: Vec<String>,
    reachable: Vec<Reachability>,
    targets: Vec<Pipeline>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Half {
    layers: usize,
    heads: usize,
    hidden: usize,
    positions: usize,
}

#[derive(Serialize)]
struct Reachability {
    format: String,
    consumer: String,
    /// Why the target cannot be reached.
    refusal: Option<String>,
}

#[derive(Serialize)]
struct Pipeline {
    #[serde(flatten)]
    summary: Summary,
    weights: Vec<StoredWeight>,
    steps: Vec<AfterPass>,
    files: BTreeMap<String, u64>,
}

/// One matrix of the weight plan.
#[derive(Serialize)]
struct StoredWeight {
    name: String,
    scheme: String,
    calibrated: bool,
    /// With `--max-size`, the KL divergence that it is estimated to add.
    cost: Option<f64>,
    reason: &'static str,
}

#[derive(Serialize)]
struct AfterPass {
    graph: String,
    pass: String,
    ops: usize,
    weight_bytes: u64,
    notes: Vec<Decision>,
}

#[derive(Serialize)]
struct Decision {
    scope: String,
    decision: String,
    reason: String,
}

pub(super) fn run(arguments: &InspectArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let mut jobs = jobs::select(&arguments.targets, plugins)?;
    let model = model::open(&arguments.model, plugins, console)?;
    model.name_outputs(&mut jobs);
    build::fit(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    build::calibrate(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    let (mut steps, dump): (Vec<_>, _) =
        (jobs.iter().map(|_| Vec::new()).collect(), arguments.output.dump_ir.as_deref());
    let compiled =
        build::compile(&model.checkpoint, &jobs, dump, console, |job, step| steps[job].push(after_pass(step)))?;
    if !arguments.ir && !arguments.dot {
        let pipelines = compiled.iter().zip(steps).map(|(compiled, steps)| {
            let files =
                output::entries(compiled.files()).into_iter().map(|entry| (entry.name.into(), entry.bytes)).collect();
            Pipeline { summary: Summary::of(compiled), weights: stored_weights(compiled), steps, files }
        });
        return console
            .report(arguments.output.json, &describe(&model, plugins, pipelines.collect(), &console.warnings));
    }
    let mut modules: Vec<_> =
        compiled.into_iter().flat_map(|each| each.emitted).map(|emitted| emitted.module).collect();
    if modules.is_empty() {
        modules = plain_modules(&model.checkpoint)?;
    }
    if arguments.dot {
        return console::print(wgc_ir::Picture(&modules));
    }
    console::print(modules.iter().map(Module::to_string).collect::<Vec<_>>().join("\n").trim_end())
}

fn stored_weights(compiled: &Compiled) -> Vec<StoredWeight> {
    let each = compiled.plan.recipe.weights.iter().map(|(id, storage)| StoredWeight {
        name: id.to_string(),
        scheme: storage.scheme.map_or("float".into(), |scheme| scheme.to_string()),
        calibrated: storage.codes.is_some(),
        cost: storage.cost,
        reason: storage.reason,
    });
    each.collect()
}

fn after_pass(step: &PassStep) -> AfterPass {
    let (mut ops, mut constants) = (0, HashSet::new());
    for node in step.module.nodes() {
        match &node.op {
            Op::Constant(constant) => _ = constants.insert(constant.storage()),
            _ => ops += 1,
        }
    }
    let decision = |note: &Note| Decision {
        scope: note.scope.clone(),
        decision: note.decision.clone(),
        reason: note.reason.clone(),
    };
    AfterPass {
        graph: step.graph.stem.clone(),
        pass: step.pass.into(),
        ops,
        weight_bytes: constants.iter().map(|constant| constant.byte_len() as u64).sum(),
        notes: step.notes.iter().map(decision).collect(),
    }
}

/// The encoder, and the decoder on any number of tokens, before any pass.
fn plain_modules(checkpoint: &Checkpoint) -> Result<Vec<Module>> {
    let decoder = checkpoint.dimensions().decoder.map(|_| plain::cached_decoder(checkpoint));
    [plain::encoder(checkpoint)].into_iter().chain(decoder).map(|graph| Ok(graph?.module)).collect()
}

fn describe<'a>(
    model: &'a OpenedModel,
    plugins: &Plugins,
    pipelines: Vec<Pipeline>,
    warnings: &'a [String],
) -> Report<'a> {
    let checkpoint = &model.checkpoint;
    let (sizes, provenance) = (checkpoint.dimensions(), checkpoint.provenance());
    let half = |Stack { layers, heads, hidden, positions, .. }| Half { layers, heads, hidden, positions };
    let paths = |paths: &[std::path::PathBuf]| paths.iter().map(|path| path.to_string_lossy().into()).collect();
    let reach = |target: &dyn Target| Reachability {
        format: target.format().into(),
        consumer: target.consumer().into(),
        refusal: Planned::new(checkpoint, target, &Settings::new("model")).err().map(|error| error.to_string()),
    };
    let tokenizer = match sizes.decoder.map(|_| checkpoint.vocabulary()) {
        None => "none, since there is no decoder".into(),
        Some(Err(error)) => format!("none: {error}"),
        Some(Ok(vocabulary)) => format!(
            "{}, {}",
            if vocabulary.special().multilingual { "multilingual" } else { "English only" },
            if vocabulary.is_assumed() { "assumed from the size" } else { "from the model's own files" }
        ),
    };
    Report {
        identity: &model.identity,
        container: &provenance.container,
        dtypes: &provenance.dtypes,
        parameters: checkpoint.weights().map(|(_, weight)| weight.element_count() as u64).sum(),
        mels: sizes.mels,
        width: sizes.width,
        encoder: half(sizes.encoder),
        decoder: sizes.decoder.map(half),
        vocabulary: sizes.vocabulary,
        tokenizer,
        language: checkpoint.prompt().language.as_deref(),
        task: checkpoint.prompt().task.to_string(),
        tied_output: checkpoint.untied_output().is_none(),
        weight_files: paths(&provenance.weight_files),
        side_files: paths(&provenance.side_files),
        reachable: plugins.targets().map(reach).collect(),
        targets: pipelines,
        warnings,
    }
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} layers, {} heads, MLP of {}, {} positions", self.layers, self.heads, self.hidden, self.positions)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |paths: &[String]| {
            let names: Vec<_> = paths.iter().filter_map(|path| path.rsplit(std::path::is_separator).next()).collect();
            if names.is_empty() { "none".into() } else { names.join(", ") }
        };
        writeln!(f, "name        {}", self.identity.name)?;
        self.identity.commit.iter().try_for_each(|commit| writeln!(f, "commit      {commit}"))?;
        self.identity.adapter.iter().try_for_each(|adapter| writeln!(f, "merged      {adapter}"))?;
        writeln!(f, "container   {}: {}", self.container, names(&self.weight_files))?;
        writeln!(f, "parameters  {:.1} M, stored as {}", self.parameters as f64 / 1e6, self.dtypes.join(", "))?;
        writeln!(f, "dimensions  width {}, {} mel bins", self.width, self.mels)?;
        writeln!(f, "encoder     {}", self.encoder)?;
        let untied = if self.tied_output { "" } else { ", untied output matrix" };
        writeln!(f, "decoder     {}{untied}", self.decoder.as_ref().map_or("none".into(), Half::to_string))?;
        writeln!(f, "vocabulary  {} tokens; tokenizer: {}", self.vocabulary, self.tokenizer)?;
        writeln!(f, "prompt      {}, language {}", self.task, self.language.unwrap_or("not forced"))?;
        write!(f, "side files  {}\ntargets", names(&self.side_files))?;
        for Reachability { format, consumer, refusal } in &self.reachable {
            let answer = refusal.as_ref().map_or("yes".into(), |reason| format!("no: {reason}"));
            write!(f, "\n  {:<36}{answer}", format!("-o {format} --for {consumer}"))?;
        }
        self.targets.iter().try_for_each(|pipeline| write!(f, "\n\n{}", pipeline.to_string().trim_end()))
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary)?;
        for steps in self.steps.chunk_by(|a, b| a.graph == b.graph) {
            let heading = [steps[0].graph.clone(), "ops".into(), "weights".into()];
            let rows = steps
                .iter()
                .map(|step| [format!("  {}", step.pass), step.ops.to_string(), console::size(step.weight_bytes)]);
            f.write_str(&console::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>()))?;
            for note in steps.iter().flat_map(|step| &step.notes) {
                writeln!(f, "    {:<36}{}: {}", note.scope, note.decision, note.reason)?;
            }
        }
        for StoredWeight { name, scheme, calibrated, cost, reason } in &self.weights {
            let cost = cost.map_or(String::new(), |cost| format!(", cost {cost:.1e}"));
            writeln!(f, "  {name:<48}{scheme}{}{cost}: {reason}", if *calibrated { ", calibrated" } else { "" })?;
        }
        self.files.iter().try_for_each(|(name, bytes)| writeln!(f, "  {:>9}  {name}", console::size(*bytes)))
    }
}
