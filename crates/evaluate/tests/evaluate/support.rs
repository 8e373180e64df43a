use std::sync::{Arc, LazyLock};

use tempfile::TempDir;
use wgc_driver::{Compiled, Planned, Settings, Target, Window};
use wgc_evaluate::{Reference, Verification, VerifyOptions};
use wgc_ir::Module;
use wgc_passes::{Note, Pass};
use wgc_speech::Speech;
use wgc_whisper::{Checkpoint, miniature};

/// What the miniature models write.
pub const TEXT: &str = "a t on a t";

/// A folder with a recording of a tone of this loudness at each sample, and perhaps a text.
pub fn recording(seconds: f32, level: impl Fn(u32) -> f32, text: Option<&str>) -> (TempDir, Speech) {
    let tone = |sample: u32| (level(sample) * 32767.0 * (sample as f32 * 0.17).sin()) as i16;
    let data: Vec<u8> = (0..(seconds * 16_000.0) as u32).flat_map(|sample| tone(sample).to_le_bytes()).collect();
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let format = words(&[16, 1 | 1 << 16, 16_000, 32_000, 2 | 16 << 16]);
    let size = data.len() as u32;
    let wav = [b"RIFF", &words(&[36 + size])[..], b"WAVEfmt ", &format, b"data", &words(&[size]), &data].concat();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("clip.wav"), wav).unwrap();
    text.iter().for_each(|text| std::fs::write(folder.path().join("clip.txt"), text).unwrap());
    let speech = Speech::find(folder.path()).unwrap();
    (folder, speech)
}

/// A loudness that comes and goes, as that of speech does.
pub fn syllables(sample: u32) -> f32 {
    (sample % 4000) as f32 / 8000.0
}

pub fn speech() -> &'static Speech {
    static ONE_WINDOW: LazyLock<Speech> = LazyLock::new(|| {
        let path =
            std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("syllables-{}.wav", std::process::id()));
        std::fs::copy(recording(0.9, syllables, None).0.path().join("clip.wav"), &path).unwrap();
        Speech::find(&path).unwrap()
    });
    &ONE_WINDOW
}

/// The smallest model that a target takes.
pub fn model_for(target: &dyn Target) -> Checkpoint {
    let mut sizes = miniature::dimensions();
    sizes.vocabulary = if ["ggml", "ctranslate2", "mlx", "pytorch"].contains(&target.format()) { 51_865 } else { 400 };
    if target.contract().window == Window::ThirtySeconds {
        sizes.encoder.positions = 1500;
    }
    sizes
        .decoder
        .iter_mut()
        .for_each(|decoder| decoder.positions = if target.consumer() == "whisperkit" { 224 } else { 24 });
    miniature::reciting(&miniature::checkpoint(sizes, 1), TEXT)
}

pub fn plan(model: &Checkpoint, target: &dyn Target, mode: Option<&str>) -> Planned {
    let mut settings = Settings::new("mini");
    settings.quantization = mode.map(String::from);
    Planned::new(model, target, &settings).unwrap()
}

pub fn build(planned: Planned) -> Compiled {
    planned.build(&mut |_| Ok(())).unwrap()
}

pub fn reference(model: &Checkpoint, target: &dyn Target) -> Reference {
    Reference::new(&[build(plan(model, target, None))], speech(), &VerifyOptions::default(), &()).unwrap()
}

pub fn verify(planned: Planned) -> Verification {
    verify_with(planned, speech(), &VerifyOptions::default())
}

pub fn verify_with(planned: Planned, speech: &Speech, options: &VerifyOptions) -> Verification {
    wgc_evaluate::verify(&[build(planned)], speech, options, &()).unwrap().targets.remove(0)
}

/// The names of the checks that fail.
pub fn failed(verification: &Verification) -> Vec<&'static str> {
    verification.checks.iter().filter(|check| !check.passed).map(|check| check.name).collect()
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

pub fn pass(rewrite: impl Fn(&Module) -> wgc_ir::Result<Module> + Send + Sync + 'static) -> Arc<dyn Pass> {
    Arc::new(Rewrite(rewrite))
}

/// Gives each graph one more pass, before the others.
pub fn with_pass(
    mut planned: Planned,
    rewrite: impl Fn(&Module) -> wgc_ir::Result<Module> + Send + Sync + 'static,
) -> Planned {
    let pass = pass(rewrite);
    planned.plan.graphs_mut().for_each(|graph| graph.passes.insert(0, pass.clone()));
    planned
}
