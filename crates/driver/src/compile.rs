//! The whole compile: plan, rewrite, emit, write.

use std::path::{Path, PathBuf};

use wgc_emitters::{Emitter, Files, Unit};
use wgc_ir::{Module, Node, Port};
use wgc_passes::{CleanUp, Lower, Note, Pass};
use wgc_whisper::{Checkpoint, Prompt, language_code};

use crate::fingerprint::fingerprint;
use crate::{Error, Graph, Plan, Result, Settings, Target, VERSION, output};

/// Compiles a model for one target. The weights are streamed when the result is written.
pub fn compile(checkpoint: &Checkpoint, target: &dyn Target, settings: &Settings) -> Result<Compiled> {
    Ok(Compiled(Planned::new(checkpoint, target, settings)?.build(&mut |_| Ok(()))?))
}

/// A target's plan, before any pass has run.
pub struct Planned {
    /// The model, with the window and the prompt that the plan is for.
    pub checkpoint: Checkpoint,
    /// The same with any calibrated weights, as the target got it.
    pub calibrated: Checkpoint,
    /// The plan.
    pub plan: Plan,
}

/// A finished compile. It holds the layout of the files, and none of the weights.
pub struct Build {
    /// The model, with the window and the prompt that the plan is for.
    pub checkpoint: Checkpoint,
    /// The same with any calibrated weights, as the target got it.
    pub calibrated: Checkpoint,
    /// The plan.
    pub plan: Plan,
    /// The plan's graphs, in order.
    pub emitted: Vec<Emitted>,
    /// All that is to be written.
    pub files: Files,
    /// What names the model in graphs that share a folder with those of other compiles.
    pub fingerprint: Option<String>,
}

/// A graph, and what its emitter got.
pub struct Emitted {
    /// The graph before any pass.
    pub graph: Graph,
    /// Its module after all of them.
    pub module: Module,
}

impl Planned {
    /// Checks the settings and asks the target.
    pub fn new(checkpoint: &Checkpoint, target: &dyn Target, settings: &Settings) -> Result<Self> {
        check_settings(target, settings)?;
        let full = checkpoint.dimensions().encoder.positions;
        let positions = settings.audio_ctx.unwrap_or(full);
        let shorten =
            if settings.pool_silence { Checkpoint::with_padded_window } else { Checkpoint::with_audio_positions };
        let checkpoint = shorten(&prompted(checkpoint, settings)?, positions).ok_or_else(|| {
            Error::Refused(format!(
                "--audio-ctx {positions} is outside this model's window. Give from 1 to {full} positions"
            ))
        })?;
        let lacks_decoder = checkpoint.dimensions().decoder.is_none() && !settings.encoder_only;
        let audio_ctx = settings.audio_ctx.filter(|&positions| positions < full);
        let mode = settings.quantization.as_deref().and_then(|name| target.mode(name));
        let (encoder_only, encoded_positions) =
            (settings.encoder_only || lacks_decoder, Some(checkpoint.encoded_positions()));
        let settings = Settings { encoder_only, audio_ctx, mode, encoded_positions, ..settings.clone() };
        let calibrated =
            settings.calibration.as_ref().map_or(Ok(checkpoint.clone()), |found| found.apply(&checkpoint))?;
        let mut plan = target.plan(&calibrated, &settings)?;
        if lacks_decoder {
            plan.warnings.push("the input is an encoder alone, so no decoder is written".into());
        }
        Ok(Self { checkpoint, calibrated, plan })
    }

    /// Rewrites and emits each graph, and shows `observe` each step.
    pub fn build(self, observe: &mut Observer) -> Result<Build> {
        let Self { checkpoint, calibrated, plan } = self;
        let shares_a_folder = plan.files.shared_folders().next().is_some();
        let fingerprint = shares_a_folder.then(|| fingerprint(&checkpoint)).transpose()?;
        let metadata = metadata(&checkpoint, &plan, fingerprint.clone());
        let (mut files, mut emitted) = (Files::default(), Vec::new());
        for group in &plan.groups {
            let rewritten = |graph: &Graph| Ok(Unit::new(&graph.stem, rewrite(graph, &*group.emitter, observe)?));
            let units = group.graphs.iter().map(rewritten).collect::<Result<Vec<_>>>()?;
            group.emitter.emit(&units, &metadata, &mut files)?;
            let graphs = group.graphs.iter().cloned();
            emitted.extend(graphs.zip(units).map(|(graph, unit)| Emitted { graph, module: unit.module }));
        }
        files.extend(plan.files.clone());
        Ok(Build { checkpoint, calibrated, plan, emitted, files, fingerprint })
    }
}

/// Runs a graph's passes, then lowers it to what the emitter takes. Each result is verified as it is built.
pub(crate) fn rewrite(graph: &Graph, emitter: &dyn Emitter, observe: &mut Observer) -> Result<Module> {
    let lower = Lower(|module: &Module, node: &Node| emitter.takes(module, node));
    let mut module = graph.module.clone();
    observe(&PassStep { graph, pass: "build", module: &module, notes: &[] })?;
    for pass in graph.passes.iter().map(|pass| &**pass).chain([&lower as &dyn Pass, &CleanUp]) {
        let mut notes = Vec::new();
        let rewritten = pass.run(&module, &mut notes).and_then(|after| check_signature(&module, after));
        module = rewritten.map_err(|source| Error::Pass {
            pass: pass.name().into(),
            module: module.name().into(),
            source,
        })?;
        observe(&PassStep { graph, pass: pass.name(), module: &module, notes: &notes })?;
    }
    Ok(module)
}

/// One graph after one pass.
pub struct PassStep<'a> {
    /// The graph before any pass.
    pub graph: &'a Graph,
    /// The pass's name, or `build` before the first.
    pub pass: &'a str,
    /// What the pass gave.
    pub module: &'a Module,
    /// What it decided.
    pub notes: &'a [Note],
}

pub(crate) type Observer<'a> = dyn FnMut(&PassStep) -> Result<()> + 'a;

/// The checkpoint with the user's language and task over its own.
fn prompted(checkpoint: &Checkpoint, settings: &Settings) -> Result<Checkpoint> {
    let own = checkpoint.prompt();
    let language = settings.language.as_deref().map(language_code).or(own.language.clone());
    let prompt = Prompt::new(language.filter(|code| code != "auto"), settings.task.unwrap_or(own.task));
    checkpoint.with_prompt(prompt).map_err(|error| Error::Settings(error.to_string()))
}

fn check_settings(target: &dyn Target, settings: &Settings) -> Result<()> {
    let is_unfit = |name: &&String| name.is_empty() || name.contains(|c: char| c == '/' || c == '\\' || c.is_control());
    if let Some(name) = [&settings.name].into_iter().chain(&settings.ggml_stem).find(is_unfit) {
        return Err(Error::Settings(format!("{name:?} cannot be part of a file's name. Give another with --name")));
    }
    let mut given = settings.options.keys().map(String::as_str).chain(settings.pool_silence.then_some("pool-silence"));
    if let Some(name) = given.find(|&name| target.options().iter().all(|known| known.name != name)) {
        return Err(Error::Settings(format!("{} has no option {name}", target.format())));
    }
    match settings.quantization.as_deref() {
        Some(mode) if !target.quantizations().contains(&mode) => Err(Error::Settings(format!(
            "{} has no quantization {mode}, only {:?}",
            target.format(),
            target.quantizations()
        ))),
        _ => Ok(()),
    }
}

fn check_signature(before: &Module, after: Module) -> wgc_ir::Result<Module> {
    let signature = |module: &Module| {
        let list = |ports: &[Port]| {
            ports.iter().map(|port| format!("{}: {}", port.name, module.type_of(port.value))).collect::<Vec<_>>()
        };
        format!("({}) -> ({})", list(module.inputs()).join(", "), list(module.outputs()).join(", "))
    };
    match (signature(before), signature(&after)) {
        (old, new) if old == new => Ok(after),
        (old, new) => Err(wgc_ir::Error::Malformed(format!("it changed the signature from {old} to {new}"))),
    }
}

/// What an artifact records of its making. It names no path and no other target, so equal weights give equal bytes.
fn metadata(checkpoint: &Checkpoint, plan: &Plan, fingerprint: Option<String>) -> Vec<(String, String)> {
    let version = ("version", VERSION.to_owned());
    let window = ("audio_ctx", checkpoint.dimensions().encoder.positions.to_string());
    [version, window]
        .into_iter()
        .chain(plan.recipe.entries())
        .chain(fingerprint.map(|digest| ("model", digest)))
        .map(|(key, value)| (format!("wgc.{key}"), value))
        .collect()
}

/// A model that is ready to be written. It holds the layout of the files, and none of the weights.
pub struct Compiled(Build);

impl Compiled {
    /// The files. Their sizes are known, and their bytes can be computed block by block.
    pub fn files(&self) -> &Files {
        &self.0.files
    }

    /// How to use the files.
    pub fn usage(&self) -> &str {
        &self.0.plan.usage
    }

    /// What the user should know about this output.
    pub fn warnings(&self) -> &[String] {
        &self.0.plan.warnings
    }

    /// Writes the files into a folder, on all cores, and returns the paths of the folder's new entries.
    ///
    /// They are written aside and moved into place when whole, so an error leaves the folder as it was.
    /// The model's own files are never replaced.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        output::write(&self.0.files, folder.as_ref(), self.0.checkpoint.provenance(), &|_| Ok(()))
    }
}
