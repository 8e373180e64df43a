//! Each reader, on a miniature model that the test writes in that reader's format.

mod adapters;
mod changes;
mod ctranslate2;
mod exporter;
mod folders;
mod ggml;
mod limits;
mod mlx;
mod onnx;
mod pickler;
mod pytorch;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;
use wgc_frontends::Error;
use wgc_whisper::{Checkpoint, miniature};

const EMBEDDING: &str = "decoder.embed_tokens.weight";
const OUTPUT: &str = "proj_out.weight";
const HEADS: usize = 2;

#[derive(Clone, Debug, PartialEq)]
struct Tensor {
    shape: Vec<usize>,
    values: Vec<f32>,
}

type Weights = BTreeMap<String, Tensor>;

fn random(name: &str, shape: &[usize]) -> Tensor {
    Tensor { shape: shape.into(), values: miniature::weight(name, shape, 1).to_vec().unwrap() }
}

/// So narrow that most of a file is header, which is where damage matters.
fn model() -> Weights {
    model_of_width(8)
}

fn model_of_width(width: usize) -> Weights {
    let mut dimensions = miniature::dimensions();
    (dimensions.width, dimensions.mels, dimensions.vocabulary) = (width, 5, 11);
    let decoder = dimensions.decoder.as_mut().unwrap();
    (decoder.layers, decoder.hidden, decoder.positions) = (1, 4 * width, 6);
    (dimensions.encoder.hidden, dimensions.encoder.positions) = (4 * width, 7);
    dimensions
        .tensors()
        .map(|(id, shape)| (id.to_string(), shape))
        .map(|(name, shape)| (name.clone(), random(&name, &shape)))
        .collect()
}

fn renamed(weights: &Weights, rename: impl Fn(&str) -> String) -> Weights {
    weights.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect()
}

fn encoder_of(weights: &Weights) -> Weights {
    weights.clone().into_iter().filter(|(name, _)| name.starts_with("encoder.")).collect()
}

fn weights_of(checkpoint: &Checkpoint) -> Weights {
    let read = |weight: &wgc_ir::Constant| Tensor { shape: weight.shape().into(), values: weight.to_vec().unwrap() };
    checkpoint.weights().map(|(name, weight)| (name.into(), read(weight))).collect()
}

fn safetensors(weights: &Weights) -> Vec<u8> {
    let views = weights.iter().map(|(name, Tensor { shape, values })| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

fn config() -> Value {
    json!({"model_type": "whisper", "d_model": 8, "encoder_attention_heads": HEADS, "decoder_attention_heads": HEADS})
}

/// A temporary folder. An adapter's base is the path that its config names, within the folder.
struct Folder(TempDir);

impl Folder {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_config() -> Self {
        let folder = Self::empty();
        folder.put("config.json", config().to_string());
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn open(&self, name: &str) -> Result<Checkpoint, Error> {
        wgc_frontends::open(&self.path(name), &mut |base| Ok(self.path(base.ok_or("none is named")?)))
    }

    #[track_caller]
    fn weights(&self, name: &str) -> Weights {
        weights_of(&self.open(name).unwrap())
    }

    /// The message must name a file in the folder, and hold each of `words`.
    #[track_caller]
    fn assert_refused(&self, name: &str, words: &[&str]) {
        let message = self.open(name).expect_err("a refusal").to_string();
        assert!(message.starts_with(self.0.path().to_str().unwrap()), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    }

    /// A cut file is refused. An altered one is refused, or gives weights that can be read to the end.
    fn assert_survives_damage(&self, name: &str) {
        let whole = fs::read(self.path(name)).unwrap();
        self.open(name).unwrap();
        let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff)];
        let damage = (any::<Index>(), prop::collection::vec((any::<Index>(), byte), 1..4));
        let config = Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&damage, |(cut, changes)| {
            prop_assert!(self.put(name, &whole[..cut.index(whole.len())]).open(name).is_err());
            let mut altered = whole.clone();
            changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut altered) = byte);
            let opened = self.put(name, altered).open(name);
            for (_, weight) in opened.iter().flat_map(Checkpoint::weights) {
                let failure = weight.to_vec().err().map(|error| error.to_string());
                prop_assert!(failure.as_ref().is_none_or(|message| message.contains("not finite")), "{failure:?}");
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

fn file_names(paths: &[PathBuf]) -> Vec<&str> {
    paths.iter().map(PathBuf::as_path).filter_map(Path::file_name).map(|name| name.to_str().unwrap()).collect()
}
