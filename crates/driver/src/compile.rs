//! The whole compile: plan, rewrite, emit, write.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use wgc_emitters::{Emitter, File, Files, Unit};
use wgc_ir::{Module, Node, Port};
use wgc_passes::{CleanUp, Lower, Note, Pass};
use wgc_whisper::Checkpoint;

use crate::output::Delivery;
use crate::side_files::language_hint;
use crate::{Error, Form, Graph, Job, Plan, Program, Request, Result, Settings, Target, fingerprint};

/// Compiles a model for one target. The weights are streamed when the result is written.
pub fn compile(checkpoint: &Checkpoint, target: &dyn Target, settings: &Settings) -> Result<Compiled> {
    Planned::new(checkpoint, target, settings)?.build(&mut |_| Ok(()))
}

/// Plans for several targets whose files are to lie together. The plans are in the order of the jobs.
pub fn plan_all(checkpoint: &Checkpoint, jobs: &[Job]) -> Result<Vec<Planned>> {
    // Graphs may be named after a weights file of the same run, so those files are planned first.
    let mut order: Vec<_> = jobs.iter().enumerate().collect();
    order.sort_by_key(|(_, job)| job.target.contract().form == Form::Graphs);
    let (mut all, mut model_stem) = (Vec::new(), None);
    for (index, Job { target, settings }) in order {
        let settings = Settings { model_stem: model_stem.clone().or(settings.model_stem.clone()), ..settings.clone() };
        let planned = Planned::new(checkpoint, *target, &settings)?;
        model_stem = model_stem.or(planned.plan.model_stem.clone());
        all.push((index, planned));
    }
    all.sort_by_key(|(index, _)| *index);
    Ok(all.into_iter().map(|(_, planned)| planned).collect())
}

/// A target's plan, before any pass has run.
#[non_exhaustive]
pub struct Planned {
    /// What was asked.
    pub request: Request,
    /// What the target answered.
    pub plan: Plan,
}

impl Planned {
    /// Asks the target, and holds the request to the consumer's contract.
    pub fn new(checkpoint: &Checkpoint, target: &dyn Target, settings: &Settings) -> Result<Self> {
        let request = Request::new(checkpoint, target, settings)?;
        let mut plan = target.plan(&request.adjusted, &request.settings_for(target)?)?;
        plan.recipe.contract.check_settings(settings)?;
        plan.recipe.contract.check_model(&request.model, &plan.recipe)?;
        if settings.language.is_none() && request.model.prompt().language.is_none() {
            plan.warnings.extend(language_hint(checkpoint));
        }
        if checkpoint.dimensions().decoder.is_none() && !settings.encoder_only {
            plan.warnings.push("the input is an encoder alone, so no decoder is written".into());
        }
        if let Some(oldest) = settings.mixture().and(plan.recipe.contract.mixture).and_then(|each| each.oldest_runtime)
        {
            plan.usage = format!("These quantized weights need {oldest} or later.\n{}", plan.usage).trim_end().into();
        }
        if plan.recipe.contract.form == Form::Graphs {
            let graphs = plan.groups.iter().filter(|group| group.follows_recipe).flat_map(|group| &group.graphs);
            let scopes: HashSet<&str> =
                graphs.flat_map(|graph| graph.module.nodes()).map(|node| &*node.scope).collect();
            let is_applied = plan.recipe.has_graph_scheme();
            plan.recipe.weights.retain(|id| is_applied && scopes.contains(&*id.scope()));
        }
        Ok(Self { request, plan })
    }

    /// Rewrites and emits each graph, and shows `observe` each step.
    pub fn build(self, observe: &mut dyn FnMut(&PassStep) -> Result<()>) -> Result<Compiled> {
        let Self { request, plan } = self;
        let mut metadata = plan.recipe.metadata();
        if plan.files.shared_folders().next().is_some() {
            metadata.push(("wgc.model".into(), fingerprint(&request.model)?));
        }
        let (mut files, mut emitted, mut file_groups) = (Files::default(), Vec::new(), Vec::new());
        for group in &plan.groups {
            let rewritten = |graph: &Graph| Ok(Unit::new(&graph.stem, rewrite(graph, &*group.emitter, observe)?));
            let (units, earlier) =
                (group.graphs.iter().map(rewritten).collect::<Result<Vec<_>>>()?, files.iter().count());
            group.emitter.emit(&units, &metadata, &mut files)?;
            file_groups.push(files.iter().skip(earlier).map(|(name, _)| name.into()).collect());
            let graphs = group.graphs.iter().cloned();
            emitted.extend(graphs.zip(units).map(|(graph, unit)| Emitted { graph, module: unit.module }));
        }
        files.extend(plan.files.clone());
        Ok(Compiled { request, plan, emitted, files, file_groups })
    }
}

/// Runs a graph's passes, then lowers it to what the emitter takes. Each result is verified as it is built.
pub(crate) fn rewrite(
    graph: &Graph,
    emitter: &dyn Emitter,
    observe: &mut dyn FnMut(&PassStep) -> Result<()>,
) -> Result<Module> {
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

/// A model that is ready to be written. It holds the layout of the files, and none of the weights.
pub struct Compiled {
    /// What was asked.
    pub request: Request,
    /// What the target answered.
    pub plan: Plan,
    /// The plan's graphs, in order.
    pub emitted: Vec<Emitted>,
    files: Files,
    /// The files of each of the plan's groups, which work only together.
    pub(crate) file_groups: Vec<Vec<String>>,
}

/// A graph, and what its emitter got.
pub struct Emitted {
    /// The graph before any pass.
    pub graph: Graph,
    /// Its module after all of them.
    pub module: Module,
}

impl Compiled {
    /// The files. Their sizes are known, and their bytes can be computed block by block.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The size of what an app needs: one copy of each model, and the side files.
    pub fn shipped_bytes(&self) -> u64 {
        // Where two bundles have the same weights, the first is the source form of the second.
        let source = |(_, file): (_, &File)| {
            if let File::SameAs(first) = file { Some(self.files.entry_of(first).to_owned()) } else { None }
        };
        let copies: HashSet<String> = self.files.iter().filter_map(source).collect();
        let entries = crate::output::entries(&self.files);
        entries.iter().filter(|entry| !copies.contains(entry.name)).map(|entry| entry.bytes).sum()
    }

    /// How to use the files once they are in `folder`: the plan's notes, and then its program.
    pub fn usage(&self, folder: &Path) -> String {
        let program = self.plan.program.iter().map(|program| match program {
            Program::Script(script) => format!("{}\n\n{}", script.instructions(), program.source(folder)),
            Program::Command(_) => format!("Run:\n  {}", program.source(folder)),
        });
        let notes = Some(self.plan.usage.clone()).filter(|notes| !notes.is_empty());
        Vec::from_iter(notes.into_iter().chain(program)).join("\n")
    }

    /// What the user should know about this output.
    pub fn warnings(&self) -> &[String] {
        &self.plan.warnings
    }

    /// Writes the files into a folder, on all cores, and returns the paths of the folder's new entries.
    ///
    /// An error leaves the folder as it was. [`Delivery`] says what is refused, and reports progress.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        Delivery::new(std::slice::from_ref(self))?.write(folder, &())?;
        Ok(crate::output::entries(&self.files).iter().map(|entry| folder.join(entry.name)).collect())
    }
}
