use std::sync::Arc;

use wgc_emitters::{Emitter, Files};
use wgc_whisper::Checkpoint;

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

    /// Says what to write, without reading a weight. `checkpoint` has the window that `settings` asks for already,
    /// and has a decoder unless `settings.encoder_only` is set.
    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan>;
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
        let (groups, files, stored_model, warnings, rivals) = Default::default();
        Self { recipe, groups, files, stored_model, usage: usage.into(), warnings, rivals }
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

    /// Every graph, for instance to give it another pass.
    pub fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.groups.iter_mut().flat_map(|group| &mut group.graphs)
    }
}
