//! A folder with a small multilingual model in it, and the binary run there.

use std::path::PathBuf;
use std::process::{Command, Output};

use safetensors::Dtype;
use safetensors::tensor::TensorView;

pub const WIDTH: usize = 64;
pub const AUDIO_POSITIONS: usize = 100;
pub const TOKENS: usize = 51_865;

fn shapes() -> Vec<(String, Vec<usize>)> {
    let mut shapes = vec![
        ("encoder.embed_positions.weight".to_owned(), vec![AUDIO_POSITIONS, WIDTH]),
        ("decoder.embed_positions.weight".to_owned(), vec![224, WIDTH]),
        ("decoder.embed_tokens.weight".to_owned(), vec![TOKENS, WIDTH]),
    ];
    let mut layer = |name: String, shape: &[usize]| {
        shapes.extend((!name.ends_with("k_proj")).then(|| (format!("{name}.bias"), vec![shape[0]])));
        shapes.push((format!("{name}.weight"), shape.to_vec()));
    };
    layer("encoder.conv1".into(), &[WIDTH, 80, 3]);
    layer("encoder.conv2".into(), &[WIDTH, WIDTH, 3]);
    for (half, attentions) in [("encoder", &["self_attn"][..]), ("decoder", &["self_attn", "encoder_attn"])] {
        for attention in attentions {
            layer(format!("{half}.layers.0.{attention}_layer_norm"), &[WIDTH]);
            for projection in ["q", "k", "v", "out"] {
                layer(format!("{half}.layers.0.{attention}.{projection}_proj"), &[WIDTH, WIDTH]);
            }
        }
        layer(format!("{half}.layers.0.final_layer_norm"), &[WIDTH]);
        layer(format!("{half}.layers.0.fc1"), &[4 * WIDTH, WIDTH]);
        layer(format!("{half}.layers.0.fc2"), &[WIDTH, 4 * WIDTH]);
        layer(format!("{half}.layer_norm"), &[WIDTH]);
    }
    shapes
}

/// Holds `whisper-m.safetensors`.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        let mut state = 1_u32;
        let mut noise = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 22) as f32 / 4096.0 - 0.125
        };
        let fill = |(name, shape): (String, Vec<usize>)| {
            let centre = f32::from(name.ends_with("norm.weight"));
            let bytes: Vec<u8> = (0..shape.iter().product()).flat_map(|_| (centre + noise()).to_le_bytes()).collect();
            (name, shape, bytes)
        };
        let tensors: Vec<_> = shapes().into_iter().map(fill).collect();
        let views = tensors
            .iter()
            .map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
        let folder = Self(tempfile::tempdir().unwrap());
        std::fs::write(folder.model(), safetensors::serialize(views, None).unwrap()).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn model(&self) -> PathBuf {
        self.path("whisper-m.safetensors")
    }

    /// `words` are cut at spaces, and MODEL stands for the model.
    pub fn run(&self, words: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgc"));
        command.args(words.replace("MODEL", "whisper-m.safetensors").split_whitespace()).current_dir(self.0.path());
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("cache")).output().unwrap()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> serde_json::Value {
        let output = self.run(&format!("{words} --json"));
        assert!(output.status.success(), "{words}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}
