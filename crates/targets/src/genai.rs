//! OpenVINO for GenAI's `WhisperPipeline`: the encoder, a stateful decoder, and the tokenizer as two more models.

use wgc_api::emit::{BytePairTokenizer, Files, OpenVino};
use wgc_api::ir::{Binary, DType, Dim, Layout, Op, Unary, shape};
use wgc_api::passes::DistinctRows;
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{Decoding, Token, Vocabulary};
use wgc_api::{
    Arithmetic, Checkpoint, Contract, Graph, Plan, Recipe, Result, Settings, Signal, Signature, Target, TargetOption,
    Window,
};

use crate::alignment::{all_heads, give_cross_attentions};
use crate::{POOL_SILENCE, attend_to_distinct_rows, openvino, python};

const LEAST_PROBABILITY: f32 = 1e-30;

/// `-o openvino --for genai`
pub struct OpenVinoGenAi;

impl Target for OpenVinoGenAi {
    fn format(&self) -> &str {
        "openvino"
    }

    fn consumer(&self) -> &str {
        "genai"
    }

    fn contract(&self) -> Contract {
        let mut contract = Contract::new("OpenVINO GenAI");
        (contract.window, contract.arithmetic, contract.word_times) = (Window::WholeSeconds, Arithmetic::F32, true);
        (contract.pools_short_window, contract.mixture) = (true, Some(openvino::MIXTURE));
        contract
    }

    fn quantizations(&self) -> &[&str] {
        openvino::QUANTIZATIONS
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some("openvino")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let recipe = openvino::recipe(self, checkpoint, settings);
        let devices = openvino::devices(!attends_to_distinct_rows(&recipe));
        let mut plan = Plan::new(recipe, &format!("The device can be {devices}."));
        // With the second, the pipeline takes the decoder for one without state.
        plan.stale_files =
            ["openvino_decoder_model.xml", "openvino_decoder_with_past_model.xml"].map(String::from).into();
        // The pipeline encodes one window at a time, but frees the input by setting an empty batch.
        plan.add(OpenVino::stateful().declaring_dynamic_batch(), [encoder(checkpoint, &plan.recipe)?]);
        if !settings.encoder_only {
            add_tokenizers(checkpoint.vocabulary()?, &mut plan.files);
            let alignment_heads = plan.add_side_files(checkpoint)?;
            plan.add(OpenVino::stateful(), [decoder(checkpoint, &plan.recipe, &alignment_heads)?]);
            plan.program = Some(Program::Script(script(checkpoint)));
        }
        Ok(plan)
    }
}

/// The pipeline reads neither the language nor the task from the configs.
fn script(checkpoint: &Checkpoint) -> Script {
    let language = checkpoint.prompt().language.as_ref().map(|code| format!("<|{code}|>"));
    let arguments = python::prompt_arguments(language.as_deref(), checkpoint.prompt().task);
    let transcribe = match python::has_timestamps(checkpoint) {
        true => format!("text = pipeline.generate(audio{arguments}).texts[0]"),
        false => format!(
            "{}\ntext = \"\".join(pipeline.generate(piece{arguments}).texts[0] for piece in pieces)",
            python::split_audio(checkpoint.dimensions().window_samples())
        ),
    };
    let load = "pipeline = openvino_genai.WhisperPipeline(folder, \"CPU\")";
    python::script("openvino-genai", ["import openvino_genai", load, &transcribe])
}

/// The NPU rewrites cross-attention for the whole window, so this is only for models that are not meant for it: those
/// whose lengths depend on the audio, and those at half rate in `w8a8`.
fn attends_to_distinct_rows(recipe: &Recipe) -> bool {
    !openvino::has_static_lengths(recipe) || (recipe.half_rate.is_some() && recipe.rounds_activations())
}

/// The fastest integer kernels need static shapes, and so a batch of one.
fn encoder(checkpoint: &Checkpoint, recipe: &Recipe) -> Result<Graph> {
    let is_static = recipe.rounds_activations() && openvino::has_static_lengths(recipe);
    let batch = if is_static { 1.into() } else { Dim::symbol("batch") };
    Graph::encoder(checkpoint, "openvino_encoder_model", ["input_features", "last_hidden_state"], batch)
}

fn decoder(checkpoint: &Checkpoint, recipe: &Recipe, alignment_heads: &[(usize, usize)]) -> Result<Graph> {
    let [batch, fresh, past] = ["batch", "sequence", "past"].map(Dim::symbol);
    let repeats = attends_to_distinct_rows(recipe).then(|| recipe.repeated_rows());
    // Rows are averaged in pairs only along a fixed length.
    let takes_pairs = repeats.is_some_and(|repeats| !repeats.is_pooled());
    let frames = if takes_pairs { checkpoint.encoded_positions().into() } else { Dim::symbol("frames") };
    let mut signature = Signature::new("decoder", checkpoint, &batch);
    let tokens = signature.take("input_ids", DType::I64, shape![&batch, &fresh], Signal::Tokens)?;
    let audio_shape = shape![batch, frames, checkpoint.dimensions().width];
    let audio = signature.take("encoder_hidden_states", DType::F32, audio_shape, Signal::Audio(Layout::Rows))?;
    let positions = signature.take("cache_position", DType::I64, shape![&fresh], Signal::Positions)?;
    let mut run = Decoding::new(tokens, positions, audio);
    run.cache_length = Some(past + &fresh);
    let distinct = repeats.map(|repeats| attend_to_distinct_rows(&mut signature, &mut run, repeats)).transpose()?;
    run.alignment_heads = distinct.map(|_| all_heads(checkpoint)).unwrap_or_default();
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    distinct.map(|distinct| give_scores(&mut signature, &distinct, alignment_heads)).transpose()?;
    signature.finish("openvino_decoder_model")
}

/// The pipeline times words by each layer's scores for the whole window. It would add these outputs to a fused attention
/// itself. Their softmax is all that counts, so the logarithm of the probabilities serves.
fn give_scores(signature: &mut Signature, distinct: &DistinctRows, alignment_heads: &[(usize, usize)]) -> Result<()> {
    for (layer, probabilities) in give_cross_attentions(signature, distinct, alignment_heads)?.into_iter().enumerate() {
        let positive = signature.binary_scalar(Binary::Max, probabilities, LEAST_PROBABILITY)?;
        let scores = signature.apply(Op::Unary(Unary::Log), &[positive])?;
        signature.output(&format!("cross_attention_qk_scaled_scores_{layer}"), scores);
    }
    Ok(())
}

fn add_tokenizers(vocabulary: &Vocabulary, files: &mut Files) {
    let ids = |keep: fn(&Token) -> bool| {
        vocabulary.tokens().iter().zip(0..).filter(|(token, _)| keep(token)).map(|(_, id)| id).collect()
    };
    let mut tokenizer = BytePairTokenizer::default();
    tokenizer.tokens = vocabulary.tokens().iter().map(|token| &token.bytes[..]).collect();
    tokenizer.merges = vocabulary.merges().iter().map(|(left, right)| (&left[..], &right[..])).collect();
    (tokenizer.added, tokenizer.special) = (ids(Token::is_added), ids(Token::is_special));
    tokenizer.end_of_text = vocabulary.special().end_of_text as u32;
    tokenizer.emit_encoder("openvino_tokenizer", files);
    tokenizer.emit_decoder("openvino_detokenizer", files);
}
