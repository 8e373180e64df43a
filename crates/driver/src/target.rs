use std::sync::Arc;

use wgc_emitters::{Emitter, Files};
use wgc_quantize::Mode;
use wgc_whisper::Checkpoint;

use crate::side_files::SideFiles;
use crate::{Graph, Recipe, Result, Settings};

/// One format for one consumer. It picks signatures, passes and file names, and holds no model code.
pub trait Target: Send + Sync {
    /// The value of `-o` that selects it.
    fn format(&self) -> &str;

    /// The value of `--for` that selects it. The first target of a format is the default.
    fn consumer(&self) -> &str;

    /// The values of `--quantize` that it knows.
    fn quantizations(&self) -> &[&str] {
        &[]
    }

    /// What one of those values means: how matrices are stored, and how much error `wgc verify` is to expect.
    fn mode(&self, name: &str) -> Option<Mode> {
        Mode::named(name)
    }

    /// The options that apply to it and not to every target.
    fn options(&self) -> Vec<TargetOption> {
        Vec::new()
    }

    /// The `library_name` under which the Hugging Face Hub files its output, if the Hub has one for the consumer.
    fn hub_library(&self) -> Option<&str> {
        None
    }

    /// Says what to write, without reading a weight. `checkpoint` has the window that `settings` asks for already,
    /// and has a decoder unless `settings.encoder_only` is set.
    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan>;
}

/// An option of the command line that belongs to some targets. Its value reaches them in [`Settings::options`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetOption {
    /// What follows `--`.
    pub name: &'static str,
    /// What `--help` calls its value. A flag has none.
    pub value_name: Option<&'static str>,
    /// Its line in `--help`.
    pub help: &'static str,
}

impl TargetOption {
    /// An option that takes no value.
    pub const fn flag(name: &'static str, help: &'static str) -> Self {
        Self { name, value_name: None, help }
    }

    /// An option that takes a value.
    pub const fn value(name: &'static str, value_name: &'static str, help: &'static str) -> Self {
        Self { name, value_name: Some(value_name), help }
    }

    /// One of wgc's own options that has a field in [`Settings`] and applies only where a target lists it.
    pub const fn built_in(name: &'static str) -> Self {
        Self::flag(name, "")
    }
}

/// What a [`Target`] wants written.
#[derive(Clone)]
#[non_exhaustive]
pub struct Plan {
    /// The resolved settings, which artifacts record and `wgc verify` goes by.
    pub recipe: Recipe,
    /// The graphs, in the order in which the consumer runs them.
    pub groups: Vec<Group>,
    /// Files that are no tensor graphs, such as configs.
    pub files: Files,
    /// For a format that holds weights and no graph: the model with its weights as they are stored, for `wgc verify`.
    pub stored_model: Option<Checkpoint>,
    /// How to use the files, with any build flag or device option that the consumer needs.
    pub usage: String,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// Endings of file names that are worth a warning if the output folder holds one and this plan does not write it,
    /// because the consumer would use it in place of the new files or together with them.
    /// `*` stands for any text, and a leading `**/` has subfolders searched too.
    pub rivals: Vec<String>,
    /// The [`Settings::ggml_stem`] that the command line is to give every target of the run, so that they agree.
    pub ggml_stem: Option<String>,
}

/// Graphs that one emitter writes together, and that may share their weights.
#[derive(Clone)]
#[non_exhaustive]
pub struct Group {
    /// What writes them.
    pub emitter: Arc<dyn Emitter>,
    /// The graphs.
    pub graphs: Vec<Graph>,
}

impl Plan {
    /// A plan that writes nothing yet.
    pub fn new(recipe: Recipe, usage: &str) -> Self {
        let (groups, files, stored_model, warnings, rivals, ggml_stem) = Default::default();
        Self { recipe, groups, files, stored_model, usage: usage.into(), warnings, rivals, ggml_stem }
    }

    /// Has `emitter` write some graphs, each after the recipe's passes and then its own.
    pub fn add(&mut self, emitter: impl Emitter + 'static, graphs: impl IntoIterator<Item = Graph>) {
        let with_passes = |mut graph: Graph| {
            graph.passes.splice(..0, self.recipe.passes());
            graph
        };
        let graphs = graphs.into_iter().map(with_passes).collect();
        self.add_exact(emitter, graphs);
    }

    /// Has `emitter` write some graphs without the recipe's passes.
    pub fn add_exact(&mut self, emitter: impl Emitter + 'static, graphs: Vec<Graph>) {
        self.groups.push(Group { emitter: Arc::new(emitter), graphs });
    }

    /// Adds the configs and the tokenizer of a Hugging Face folder, building from the checkpoint whatever the input
    /// lacked. Returns the `(layer, head)` pairs that the generation config names for word timing.
    pub fn add_side_files(&mut self, checkpoint: &Checkpoint) -> Result<Vec<(usize, usize)>> {
        let side_files = SideFiles::new(checkpoint)?;
        side_files.files().into_iter().for_each(|(name, bytes)| self.files.add(name, bytes));
        self.warnings.extend_from_slice(side_files.warnings());
        Ok(side_files.alignment_heads().to_vec())
    }

    /// Every graph, for instance to give it another pass.
    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.groups.iter_mut().flat_map(|group| &mut group.graphs)
    }
}
