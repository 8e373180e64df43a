use std::sync::Arc;

use wgc_emitters::{Emitter, Files};
use wgc_quantize::Mode;
use wgc_whisper::Checkpoint;

use crate::{Companion, Contract, Graph, Program, Recipe, Result, Settings, SideFiles};

/// One format for one consumer. It picks signatures, passes and file names, and holds no model code.
pub trait Target: Send + Sync {
    /// The value of `-o` that selects it.
    fn format(&self) -> &str;

    /// The value of `--for` that selects it. The first target of a format is the default.
    fn consumer(&self) -> &str;

    /// What users may call the consumer, and programs that are built on it. A `--for` with one of these is pointed here.
    fn other_names(&self) -> &[&str] {
        &[]
    }

    /// What the consumer can take, and how it computes.
    fn contract(&self) -> Contract {
        Contract::new(self.consumer())
    }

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

/// The options that a target has unless its [`Contract`] rules them out.
pub const COMMON_OPTIONS: [&str; 4] = ["encoder-only", "fold-layer-norm", "audio-ctx", "half-rate"];

/// Whether a target can use one of its own options, or of [`COMMON_OPTIONS`].
pub fn can_use(target: &dyn Target, option: &str) -> bool {
    let is_ruled_out = target.contract().unusable_options().iter().any(|(name, _)| *name == option);
    target.options().iter().any(|own| own.name == option) || COMMON_OPTIONS.contains(&option) && !is_ruled_out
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
    /// For a weights-only format that wgc cannot read back: the model with its weights as they are stored, for `wgc verify`.
    pub stored_model: Option<Checkpoint>,
    /// What a user must know to use the files, such as a build flag. It comes before the program.
    pub usage: String,
    /// What transcribes a recording with the files. Without one, `wgc verify --run` refuses the target.
    pub program: Option<Program>,
    /// A file that the program needs too, and that another target writes.
    pub companion: Option<Companion>,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// Globs, from the output folder, of other files that the consumer would load with these or in their place.
    /// One that wgc wrote from another model is refused, and any other gets a warning.
    pub stale_files: Vec<String>,
    /// The [`Settings::model_stem`] that the other targets of the run are to get, so that they agree.
    pub model_stem: Option<String>,
}

/// Graphs that one emitter writes together, and that may share their weights.
#[derive(Clone)]
#[non_exhaustive]
pub struct Group {
    /// What writes them.
    pub emitter: Arc<dyn Emitter>,
    /// The graphs.
    pub graphs: Vec<Graph>,
    /// Whether they get the recipe's passes.
    pub follows_recipe: bool,
}

impl Plan {
    /// A plan that writes nothing yet.
    pub fn new(recipe: Recipe, usage: &str) -> Self {
        let (groups, files, stored_model, warnings, stale_files, model_stem) = Default::default();
        let (usage, program, companion) = (usage.into(), None, None);
        Self { recipe, groups, files, stored_model, usage, program, companion, warnings, stale_files, model_stem }
    }

    /// Has `emitter` write some graphs, each after the recipe's passes and then its own.
    pub fn add(&mut self, emitter: impl Emitter + 'static, graphs: impl IntoIterator<Item = Graph>) {
        let with_passes = |mut graph: Graph| {
            graph.passes.splice(..0, self.recipe.passes());
            graph
        };
        let graphs = graphs.into_iter().map(with_passes).collect();
        self.groups.push(Group { emitter: Arc::new(emitter), graphs, follows_recipe: true });
    }

    /// Has `emitter` write some graphs without the recipe's passes.
    pub fn add_exact(&mut self, emitter: impl Emitter + 'static, graphs: Vec<Graph>) {
        self.groups.push(Group { emitter: Arc::new(emitter), graphs, follows_recipe: false });
    }

    /// Adds the configs and the tokenizer of a Hugging Face folder, building from the checkpoint whatever the input
    /// lacked. Returns the `(layer, head)` pairs that the generation config names for word timing.
    pub fn add_side_files(&mut self, checkpoint: &Checkpoint) -> Result<Vec<(usize, usize)>> {
        let side_files = SideFiles::new(checkpoint)?;
        self.add_some_side_files(&side_files, &SideFiles::NAMES);
        Ok(side_files.alignment_heads().to_vec())
    }

    /// Adds only the side files of these names, and the warnings about all of them.
    pub fn add_some_side_files(&mut self, side_files: &SideFiles, names: &[&str]) {
        side_files
            .files()
            .filter(|(name, _)| names.contains(name))
            .for_each(|(name, bytes)| self.files.add(name, bytes.to_vec()));
        self.warnings.extend_from_slice(side_files.warnings());
    }

    /// Every graph, for instance to give it another pass.
    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.groups.iter_mut().flat_map(|group| &mut group.graphs)
    }
}
