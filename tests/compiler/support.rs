use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use wgc::Checkpoint;
use wgc_whisper::{Dimensions, miniature};

/// What the models here write, whatever the audio.
pub const TEXT: &str = "a t on";

pub fn miniature(seed: u64) -> Checkpoint {
    miniature::reciting(&miniature::checkpoint(miniature::dimensions(), seed), TEXT)
}

/// One layer in each half, with the vocabulary and the text positions that let every target be reached.
pub fn multilingual() -> Checkpoint {
    sized(|_| {})
}

/// [`multilingual`], with some sizes changed.
pub fn sized(change: impl FnOnce(&mut Dimensions)) -> Checkpoint {
    let mut sizes = miniature::dimensions();
    sizes.vocabulary = 51865;
    sizes.encoder.layers = 1;
    sizes.decoder.iter_mut().for_each(|decoder| (decoder.layers, decoder.positions) = (1, 224));
    change(&mut sizes);
    let model = miniature::checkpoint(sizes, 0);
    if model.vocabulary().is_ok() { miniature::reciting(&model, TEXT) } else { model }
}

/// A folder to run wgc in, which holds `whisper-mini.safetensors` and `clip.wav`.
pub struct Sandbox(tempfile::TempDir);

pub const MODEL: &str = "whisper-mini.safetensors";

pub const WHOLE: &str = "whisper-m.safetensors";
pub const MANIFEST: &str = "wgc-manifest.json";
/// The option that gives the sandbox's own recording, which has no text.
pub const AUDIO: &str = "--audio clip.wav";

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.save(MODEL, &miniature(0), |_, _| {});
        sandbox.write("clip.wav", beeps(0.5));
        sandbox
    }

    /// With `whisper-m.safetensors` too, which every target takes.
    pub fn with_whole_model() -> Self {
        let sandbox = Self::new();
        sandbox.save(WHOLE, &sized(|sizes| sizes.encoder.positions = 100), |_, _| {});
        sandbox
    }

    /// With the small model's `tokenizer.json` too.
    pub fn with_tokenizer() -> Self {
        let (sandbox, side_files) = (Self::new(), wgc::SideFiles::new(&miniature(0)).unwrap());
        sandbox.write("tokenizer.json", side_files.json("tokenizer.json").to_string());
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Saves a checkpoint as safetensors, after `alter` has seen each weight.
    pub fn save(&self, name: &str, checkpoint: &Checkpoint, alter: impl Fn(&str, &mut [f32])) {
        let mut tensors: Vec<_> =
            checkpoint.weights().map(|(name, weight)| (name, weight.shape(), weight.to_vec().unwrap())).collect();
        tensors.iter_mut().for_each(|(name, _, values)| alter(name, values));
        let views = tensors.iter().map(|(name, shape, values)| {
            (
                format!("model.{name}"),
                TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values)).unwrap(),
            )
        });
        self.write(name, safetensors::serialize(views, None).unwrap());
    }

    /// `words` are cut at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgc"));
        command
            .args(words.split(' ').filter(|word| !word.is_empty()))
            .current_dir(self.0.path())
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", self.path("cache"));
        command
    }

    pub fn run(&self, words: &str) -> Run {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeed(&self, words: &str) -> Run {
        let run = self.run(words);
        assert_eq!(run.code, Some(0), "{words}\n{}{}", run.stdout, run.stderr);
        run
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.succeed(&format!("{words} --json")).stdout).unwrap()
    }

    #[track_caller]
    pub fn fail(&self, words: &str, code: i32, phrases: &[&str]) {
        let run = self.run(words);
        assert_eq!(run.code, Some(code), "{words}\n{}{}", run.stdout, run.stderr);
        assert!(phrases.iter().all(|phrase| run.stderr.contains(phrase)), "{words}\n{}", run.stderr);
    }

    /// The names directly in a folder, hidden ones too, but for the manifest.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .path(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name != MANIFEST)
            .collect();
        names.sort();
        names
    }

    /// Every file under a folder, with its bytes.
    pub fn tree(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        fn walk(path: &Path, name: String, files: &mut BTreeMap<String, Vec<u8>>) {
            match path.read_dir() {
                Ok(entries) => entries
                    .flatten()
                    .for_each(|entry| walk(&entry.path(), format!("{name}/{}", entry.file_name().display()), files)),
                Err(_) => _ = files.insert(name, fs::read(path).unwrap()),
            }
        }
        let mut files = BTreeMap::new();
        walk(&self.path(folder), String::new(), &mut files);
        files
    }
}

/// A tone as a 16-bit WAV file.
pub fn wav(rate: u32, channels: u16, seconds: f32, level: f32) -> Vec<u8> {
    shaped_wav(rate, channels, seconds, |_| level)
}

/// A tone that comes and goes, as speech does.
pub fn beeps(seconds: f32) -> Vec<u8> {
    shaped_wav(16_000, 1, seconds, |frame| (frame % 4000) as f32 / 8000.0)
}

pub fn shaped_wav(rate: u32, channels: u16, seconds: f32, level: impl Fn(u32) -> f32) -> Vec<u8> {
    let tone = |frame: u32| {
        (level(frame) * 32767.0 * (frame as f32 * 440.0 * std::f32::consts::TAU / rate as f32).sin()) as i16
    };
    let frames = 0..(rate as f32 * seconds) as u32;
    let data: Vec<u8> = frames.flat_map(|frame| tone(frame).to_le_bytes().repeat(channels.into())).collect();
    let (size, frame_bytes) = (data.len() as u32, 2 * u32::from(channels));
    let format = [16, 1 | u32::from(channels) << 16, rate, rate * frame_bytes, frame_bytes | 16 << 16];
    [
        b"RIFF",
        &(36 + size).to_le_bytes()[..],
        b"WAVEfmt ",
        bytemuck::cast_slice(&format),
        b"data",
        &size.to_le_bytes(),
        &data,
    ]
    .concat()
}
