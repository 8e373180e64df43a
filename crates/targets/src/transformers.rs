//! A Hugging Face folder, to train further or to serve from.

use std::collections::BTreeMap;

use serde::Serializer;
use serde_json::json;
use wgc_api::ir::Constant;
use wgc_api::program::Program;
use wgc_api::whisper::{POSITIONS_PER_SECOND, Part, Token, Vocabulary, WeightId};
use wgc_api::{
    Arithmetic, ByteSize, Checkpoint, Contract, Error, Plan, Precision, Recipe, Result, Settings, SideFiles, Target,
    TargetOption, Window,
};
use wgc_codecs::alphabet::spell;

use crate::{python, weights_only};

const NAME: &str = "transformers";
const MAX_SHARD_SIZE: TargetOption =
    TargetOption::value("max-shard-size", "SIZE", "Spread the weights over files of at most this size [default: 5GB]");
const DEFAULT_SHARD_BYTES: u64 = 5_000_000_000;
const WEIGHTS: &str = "model.safetensors";

/// `-o safetensors`
pub struct SafetensorsTransformers;

impl Target for SafetensorsTransformers {
    fn format(&self) -> &str {
        "safetensors"
    }

    fn consumer(&self) -> &str {
        NAME
    }

    fn other_names(&self) -> &[&str] {
        &["huggingface", "hf", "vllm", "tensorrt-llm"]
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract(NAME, false);
        (contract.window, contract.arithmetic) = (Window::ModelsOwn, Arithmetic::F32);
        (contract.word_times, contract.reads_bf16) = (true, true);
        contract
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![MAX_SHARD_SIZE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some(NAME)
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        weights_only::decoder(NAME, checkpoint)?;
        let positions = checkpoint.dimensions().encoder.positions;
        if !positions.is_multiple_of(POSITIONS_PER_SECOND) {
            let why = format!("its window of {positions} positions is no whole number of seconds");
            return Err(Error::unsuited(NAME, checkpoint, why));
        }
        let given = settings.options.get(MAX_SHARD_SIZE.name).map(|size| size.parse::<ByteSize>()).transpose();
        let given = given.map_err(|why| Error::Settings(format!("--{}: {why}", MAX_SHARD_SIZE.name)))?;

        // f32 loses nothing, and trains without loss scaling.
        let mut plan = Plan::new(Recipe::for_target(self, checkpoint, settings, Precision::F32, false), "");
        add_weights(&mut plan, checkpoint, given.map_or(DEFAULT_SHARD_BYTES, |size| size.0))?;
        add_side_files(&mut plan, checkpoint)?;
        plan.stale_files = [WEIGHTS, "model.safetensors.index.json", "adapter_config.json"].map(String::from).into();

        let imports = "from transformers import WhisperForConditionalGeneration, WhisperProcessor";
        let load = "model = WhisperForConditionalGeneration.from_pretrained(folder).float()\n\
                    processor = WhisperProcessor.from_pretrained(folder)";
        let mut script = python::script(NAME, [imports, load, &python::generate(checkpoint)]);
        script.install += " torch";
        plan.program = Some(Program::Script(script));
        Ok(plan)
    }
}

fn add_weights(plan: &mut Plan, checkpoint: &Checkpoint, max_shard_bytes: u64) -> Result<()> {
    let precision = plan.recipe.precision;
    let name = |id: WeightId| format!("{}{id}", if id.part == Part::Logits { "" } else { "model." });
    let (mut shards, mut room, mut total) = (Vec::<Vec<(String, Constant)>>::new(), 0, 0);
    for (id, weight) in checkpoint.weights_by_id() {
        let (tensor, bytes) =
            ((name(id), weight.cast(precision.dtype())), (weight.element_count() * precision.bytes()) as u64);
        match shards.last_mut() {
            Some(shard) if bytes <= room => shard.push(tensor),
            _ => {
                shards.push(vec![tensor]);
                room = max_shard_bytes;
            }
        }
        (room, total) = (room.saturating_sub(bytes), total + bytes);
    }

    let (count, mut places) = (shards.len(), BTreeMap::new());
    for (number, shard) in (1..).zip(&shards) {
        let file = if count == 1 { WEIGHTS.into() } else { format!("model-{number:05}-of-{count:05}.safetensors") };
        plan.files.add(&file, weights_only::safetensors(shard, &plan.recipe, Some("pt"))?);
        places.extend(shard.iter().map(|(name, _)| (name, file.clone())));
    }
    if count > 1 {
        let index = json!({"metadata": {"total_size": total}, "weight_map": places});
        plan.files.add("model.safetensors.index.json", format!("{index:#}\n"));
    }
    Ok(())
}

fn add_side_files(plan: &mut Plan, checkpoint: &Checkpoint) -> Result<()> {
    let side_files = SideFiles::new(checkpoint)?;
    let mut config = side_files.json("config.json");
    config["torch_dtype"] = json!(match plan.recipe.precision {
        Precision::F16 => "float16",
        Precision::Bf16 => "bfloat16",
        _ => "float32",
    });
    plan.files.add("config.json", format!("{config:#}\n"));
    plan.add_some_side_files(&side_files, &SideFiles::NAMES[1..]);
    add_tokenizer_tables(plan, checkpoint.vocabulary()?);
    // Without it, the tokenizer cannot normalize English.
    if let Some(path) = checkpoint.provenance().side_file("normalizer.json") {
        let text = wgc_codecs::huggingface::read_text(path);
        plan.files.add("normalizer.json", text.map_err(|error| wgc_api::whisper::Error::SideFile(error.to_string()))?);
    }
    Ok(())
}

/// transformers 4's `WhisperTokenizer`, which training scripts use, reads these and not `tokenizer.json`.
fn add_tokenizer_tables(plan: &mut Plan, vocabulary: &Vocabulary) {
    let (entries, mut table) = (vocabulary.table().iter().map(Token::spelling).zip(0_usize..), Vec::new());
    serde_json::Serializer::new(&mut table).collect_map(entries).expect("the keys are strings");
    plan.files.add("vocab.json", table);
    let merges = vocabulary.merges().iter().map(|(left, right)| format!("{} {}\n", spell(left), spell(right)));
    plan.files.add("merges.txt", format!("#version: 0.2\n{}", String::from_iter(merges)));
}
