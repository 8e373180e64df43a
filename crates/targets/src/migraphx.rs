//! ONNX with static shapes for MIGraphX: the scripts' two models, and two more that decode with a cache.

use wgc_api::emit::Onnx;
use wgc_api::ir::{Binary, Cache, CachePart, DType, Layout, Mask, Op, shape};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, RepeatedRows};
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{self, Decoding, SpecialTokens};
use wgc_api::{
    Checkpoint, Contract, Graph, Mixture, Plan, Result, Settings, SideFiles, Signal, Signature, Target, TargetOption,
};

use crate::{INTEGER_SCHEMES, POOL_SILENCE, attend_to_distinct_rows, onnx, python, text_positions};

const AUDIO: &str = "encoder_hidden_states";
const ASR_PY: &str =
    "\nAMD's asr.py has tiny.en's tokenizer, token ids and shapes built in. Edit them for any other model.";

/// `-o migraphx --for whisper-mgx`
pub struct MiGraphXWhisperMgx;

/// `-o migraphx --for amd-example`, which differs only in the names of two inputs.
pub struct MiGraphXAmdExample;

macro_rules! target {
    ($target:ty, $consumer:literal, $input_prefix:literal, $advice:expr) => {
        impl Target for $target {
            fn format(&self) -> &str {
                "migraphx"
            }

            fn consumer(&self) -> &str {
                $consumer
            }

            fn contract(&self) -> Contract {
                let mut contract = Contract::new("MIGraphX");
                (contract.static_shapes, contract.pools_short_window) = (true, true);
                contract.mixture = Some(Mixture::new(INTEGER_SCHEMES, Some("ROCm 6.4")));
                contract
            }

            fn quantizations(&self) -> &[&str] {
                &["int8", "int4"]
            }

            fn options(&self) -> Vec<TargetOption> {
                vec![POOL_SILENCE]
            }

            fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
                plan(self, checkpoint, settings, $input_prefix, $advice)
            }
        }
    };
}

target!(MiGraphXWhisperMgx, "whisper-mgx", "decoder_", "");
target!(MiGraphXAmdExample, "amd-example", "", ASR_PY);

fn plan(
    target: &dyn Target,
    checkpoint: &Checkpoint,
    settings: &Settings,
    input_prefix: &str,
    advice: &str,
) -> Result<Plan> {
    let mut plan = Plan::new(onnx::recipe(target, checkpoint, settings), "Keep the files together.");
    plan.usage += advice;
    if settings.quantization.as_deref() == Some("int4") {
        plan.usage += "\nFor int4, use ROCm 6.4 or later.";
    }
    match (!settings.encoder_only).then(|| checkpoint.vocabulary()) {
        Some(Err(whisper::Error::NoTokenizer(why))) => plan.usage += &format!("\nNo tokenizer is written: {why}."),
        Some(vocabulary) => {
            plan.program = Some(Program::Script(script(checkpoint, vocabulary?.special())));
            let side_files = SideFiles::new(checkpoint)?;
            plan.add_some_side_files(&side_files, &SideFiles::NAMES[1..]);
        }
        None => {}
    }
    // Both consumers prefer a cached .mxr to the ONNX file, and an older graph would misread the new weights.
    plan.stale_files = ["*.mxr", "decoder_model.onnx", "cross_kv.onnx", "decoder_step.onnx"].map(String::from).into();
    let mut graphs = vec![Graph::encoder(checkpoint, "encoder_model", ["input_features", "last_hidden_state"], 1)?];
    if !settings.encoder_only {
        let (dtype, repeats) = (plan.recipe.precision.dtype(), plan.recipe.repeated_rows());
        graphs.extend([
            masked_decoder(checkpoint, input_prefix, repeats)?,
            cross_kv(checkpoint, dtype, repeats)?,
            step(checkpoint, dtype, repeats)?,
        ]);
    }
    plan.add(Onnx::new("weights.onnx_data"), graphs);
    Ok(plan)
}

/// MIGraphX runs graphs and knows nothing of Whisper, so the script has the whole loop.
fn script(checkpoint: &Checkpoint, special: &SpecialTokens) -> Script {
    let (imports, class) =
        include_str!("migraphx_loop.py").split_once("\n\n\n").expect("the class follows the imports");
    let forced = checkpoint.prompt();
    // The start of the transcript stands for a language that is to be detected.
    let language = forced.language.as_deref().and_then(|code| special.language(code));
    let prompt = special.prompt(language.or(Some(special.start_of_transcript)), forced.task);
    let word = |(place, &id): (usize, &usize)| {
        if place > 0 && id == special.start_of_transcript { "None".into() } else { id.to_string() }
    };
    let prompt = Vec::from_iter(prompt.iter().enumerate().map(word)).join(", ");
    let transcribe = format!(
        "{}\ntext = \"\".join(whisper.transcribe(piece, prompt=[{prompt}]) for piece in pieces)",
        python::split_audio(checkpoint.dimensions().window_samples())
    );
    let load = format!("\n\n{class}\n\nwhisper = Whisper(folder)");
    let mut script = python::script("migraphx", [imports, &load, &transcribe]);
    script.install = "apt install migraphx && pip install transformers".into();
    script
}

/// Every position at once, padded and masked.
fn masked_decoder(checkpoint: &Checkpoint, prefix: &str, repeats: RepeatedRows) -> Result<Graph> {
    let slots = text_positions(checkpoint);
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let tokens = signature.take(&format!("{prefix}input_ids"), DType::I64, shape![1, slots], Signal::Tokens)?;
    let used = signature.take(
        &format!("{prefix}attention_mask"),
        DType::I64,
        shape![1, slots],
        Signal::Slots { before: 1.0, at: 1.0, after: 0.0 },
    )?;
    let audio = signature.audio(AUDIO, DType::F32, Layout::Rows)?;

    signature.set_scope("decoder.mask");
    let positions = signature.apply(Op::Range { start: 0.into(), length: slots.into(), dtype: DType::I64 }, &[])?;
    let column = signature.reshape(positions, shape![slots, 1])?;
    let is_earlier = signature.binary(Binary::LessEqual, positions, column)?;
    let is_padding = signature.binary_scalar(Binary::Equal, used, 0.0)?;
    let (visible, hidden) = (signature.scalar(0.0, DType::F32), signature.scalar(Mask::HIDDEN, DType::F32));
    let padding = signature.apply(Op::Select, &[is_padding, hidden, visible])?;
    let mut run = Decoding::new(tokens, positions, audio);
    run.mask = Some(signature.apply(Op::Select, &[is_earlier, padding, hidden])?);
    attend_to_distinct_rows(&mut signature, &mut run, repeats)?;

    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    signature.finish("decoder_model")
}

/// The name and layout of one layer's keys or values of the audio.
fn cross_port(part: CachePart, layer: usize) -> (String, CacheLayout) {
    (
        format!("cross_{part}.{layer}"),
        if part == CachePart::Key { CacheLayout::TransposedHeads } else { CacheLayout::Heads },
    )
}

fn cross_kv(checkpoint: &Checkpoint, dtype: DType, repeats: RepeatedRows) -> Result<Graph> {
    let heads = checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.heads);
    let mut signature = Signature::new("cross_kv", checkpoint, 1);
    let audio = signature.audio(AUDIO, DType::F32, Layout::Rows)?;
    let distinct = repeats.take(&mut signature, audio)?;
    for (layer, pair) in checkpoint.cross_keys_and_values(&mut signature, distinct.rows)?.into_iter().enumerate() {
        signature.set_scope(&format!("decoder.{layer}.encoder_attn"));
        for (part, rows) in [CachePart::Key, CachePart::Value].into_iter().zip(pair) {
            let (name, layout) = cross_port(part, layer);
            let stored = layout.store(&mut signature, rows, heads)?;
            let stored = signature.cast(stored, dtype)?;
            signature.output(&name, stored);
        }
    }
    signature.finish("cross_kv")
}

fn step(checkpoint: &Checkpoint, dtype: DType, repeats: RepeatedRows) -> Result<Graph> {
    let mut signature = Signature::new("decoder_step", checkpoint, 1);
    let token = signature.take("token", DType::I32, shape![1, 1], Signal::Tokens)?;
    let position = signature.take("position", DType::I32, shape![1], Signal::Positions)?;
    let mut run = Decoding::new(token, position, signature.audio(AUDIO, DType::F32, Layout::Rows)?);
    run.cache_length = Some(text_positions(checkpoint).into());
    attend_to_distinct_rows(&mut signature, &mut run, repeats)?;
    let decoded = checkpoint.decode(&mut signature, &run)?;
    let logits = signature.reshape(decoded.logits, shape![1, checkpoint.dimensions().vocabulary])?;
    signature.give("logits", logits, DType::F32, Signal::Logits)?;

    let ports = |cache: &Cache| {
        if cache.length.is_none() {
            let (name, layout) = cross_port(cache.part, cache.layer);
            return CachePorts::new(Some(name), None, layout);
        }
        let name = format!("self_{}.{}", cache.part, cache.layer);
        CachePorts::new(Some(name.clone()), Some(format!("new_{name}")), CacheLayout::Heads)
    };
    let mut graph = signature.finish("decoder_step")?;
    graph.expose_caches(&CachePolicy::new(CacheUpdate::Scatter, dtype, &ports))?;
    Ok(graph)
}
