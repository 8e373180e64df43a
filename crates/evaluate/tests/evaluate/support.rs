use std::sync::{Arc, LazyLock};

use wgc_driver::{Build, Planned, Settings, Target};
use wgc_evaluate::{EvalConfig, Limits, Reference, Verification};
use wgc_ir::Module;
use wgc_passes::{Note, Pass};
use wgc_speech::Speech;
use wgc_whisper::{Checkpoint, miniature};

static SPEECH: LazyLock<Speech> = LazyLock::new(|| {
    Speech::find(concat!(env!("CARGO_MANIFEST_DIR"), "/../speech/tests/fixtures/tone.flac").as_ref()).unwrap()
});

/// The smallest model that a target takes.
pub fn model_for(target: &dyn Target) -> Checkpoint {
    let mut sizes = miniature::dimensions();
    sizes.vocabulary = if ["ggml", "ctranslate2", "mlx"].contains(&target.format()) { 51_865 } else { 400 };
    sizes
        .decoder
        .iter_mut()
        .for_each(|decoder| decoder.positions = if target.consumer() == "whisperkit" { 224 } else { 24 });
    miniature::checkpoint(sizes, 1)
}

pub fn reference(model: &Checkpoint) -> Reference<'static> {
    let mut config = EvalConfig::new(model.clone(), SPEECH.clips());
    config.max_tokens = 6;
    Reference::new(config, &|| {}).unwrap()
}

pub fn plan(model: &Checkpoint, target: &dyn Target, mode: Option<&str>) -> Planned {
    let mut settings = Settings::new("mini");
    settings.quantization = mode.map(String::from);
    Planned::new(model, target, &settings).unwrap()
}

pub fn build(planned: Planned) -> Build {
    planned.build(&mut |_| Ok(())).unwrap()
}

pub fn verify(reference: &Reference, build: &Build) -> Verification {
    reference.verify(build, &Limits::default(), &|| {}).unwrap()
}

struct Rewrite<F>(F);

impl<F: Fn(&Module) -> wgc_ir::Result<Module> + Send + Sync> Pass for Rewrite<F> {
    fn name(&self) -> &str {
        "planted"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> wgc_ir::Result<Module> {
        self.0(module)
    }
}

/// Gives each graph one more pass, before the others.
pub fn with_pass(
    mut planned: Planned,
    rewrite: impl Fn(&Module) -> wgc_ir::Result<Module> + Send + Sync + 'static,
) -> Planned {
    let pass = Arc::new(Rewrite(rewrite));
    planned.plan.graphs_mut().for_each(|graph| graph.passes.insert(0, pass.clone()));
    planned
}
