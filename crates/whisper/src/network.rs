//! The one builder of Whisper's functions. Every target gets its encoder and decoder from here.
//!
//! The first two parts of a scope name a layer (`encoder.stem`, `decoder.3`), and each layer's output is a tap.

use wgc_ir::{Attention, Binary, Builder, Cache, CachePart, Dim, Error, Layout, Mask, Op, Result, Role, Value};

use crate::mel::FRAMES_PER_POSITION;
use crate::{Checkpoint, Stack};

const NORM_EPSILON: f32 = 1e-5;

/// What one run of the decoder reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoding {
    /// Token ids `[B, N]`.
    pub tokens: Value,
    /// Their positions `[N]`.
    pub positions: Value,
    /// The encoder's output `[B, S, D]`.
    pub audio: Value,
    /// The length of self-attention's [`Cache`]. With none, the tokens are the whole text and nothing is cached.
    pub cache_length: Option<Dim>,
    /// An additive mask for self-attention, in place of the causal one.
    pub mask: Option<Value>,
    /// The `(layer, head)` pairs whose cross-attention is averaged into [`Decoded::alignment`].
    pub alignment_heads: Vec<(usize, usize)>,
}

impl Decoding {
    /// A causal run with no cache.
    pub fn new(tokens: Value, positions: Value, audio: Value) -> Self {
        Self { tokens, positions, audio, cache_length: None, mask: None, alignment_heads: Vec::new() }
    }
}

/// What one run of the decoder gives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decoded {
    /// The scores `[B, N, V]` of each next token.
    pub logits: Value,
    /// Where in the audio each token listens, `[B, N, S]`, if alignment heads were given.
    pub alignment: Option<Value>,
}

impl Checkpoint {
    /// Adds the encoder, which turns an `f32` spectrogram `[B, M, 2S]` into `[B, S, D]`.
    pub fn encode(&self, builder: &mut Builder, mel: Value) -> Result<Value> {
        let mut half = Half { checkpoint: self, builder, name: "encoder", stack: self.dimensions().encoder };
        let mut x = half.stem(mel)?;
        for layer in 0..half.stack.layers {
            x = half.self_attention(layer, x, None)?;
            x = half.mlp(layer, x)?;
        }
        half.final_norm(x)
    }

    /// Adds the decoder.
    pub fn decode(&self, builder: &mut Builder, run: &Decoding) -> Result<Decoded> {
        let mut half = self.decoder_half(builder)?;
        half.enter_matrix("embed.tokens", Role::Vocabulary);
        let embedding = half.weight("embed_tokens.weight")?;
        let tokens = half.builder.apply(Op::Gather, &[embedding, run.tokens])?;
        half.enter_matrix("embed.positions", Role::Positions);
        let table = half.weight("embed_positions.weight")?;
        let positions = half.builder.apply(Op::Gather, &[table, run.positions])?;
        let mut x = half.builder.binary(Binary::Add, tokens, positions)?;
        half.tap("embed", x);

        let mut listening = Vec::new();
        for layer in 0..half.stack.layers {
            x = half.self_attention(layer, x, Some(run))?;
            x = half.cross_attention(layer, x, run, &mut listening)?;
            x = half.mlp(layer, x)?;
        }
        let x = half.final_norm(x)?;
        half.enter_matrix("logits", Role::Vocabulary);
        let output = self.untied_output().map_or(embedding, |matrix| half.builder.constant(matrix.clone()));
        let logits = half.builder.apply(Op::Linear, &[x, output])?;
        half.enter("alignment");
        Ok(Decoded { logits, alignment: mean(builder, &listening)? })
    }

    /// Adds the part of the decoder that depends on the audio alone: each layer's keys and values, `[B, S, D]`.
    pub fn cross_keys_and_values(&self, builder: &mut Builder, audio: Value) -> Result<Vec<[Value; 2]>> {
        let mut half = self.decoder_half(builder)?;
        (0..half.stack.layers).map(|layer| half.keys_and_values(layer, "encoder_attn", audio)).collect()
    }

    fn decoder_half<'a>(&'a self, builder: &'a mut Builder) -> Result<Half<'a>> {
        let missing = || Error::Unsupported("this checkpoint is an encoder alone, and has no decoder".into());
        Ok(Half { checkpoint: self, builder, name: "decoder", stack: self.dimensions().decoder.ok_or_else(missing)? })
    }
}

/// The encoder or the decoder, while it is being built.
struct Half<'a> {
    checkpoint: &'a Checkpoint,
    builder: &'a mut Builder,
    name: &'static str,
    stack: Stack,
}

impl Half<'_> {
    fn stem(&mut self, mel: Value) -> Result<Value> {
        self.enter("stem.padding");
        let mut x = crate::mel::padded(self.builder, mel, FRAMES_PER_POSITION * self.checkpoint.encoded_positions())?;
        for (name, stride, role) in [("conv1", 1, Role::Entry), ("conv2", 2, Role::Stem)] {
            self.enter_matrix(&format!("stem.{name}"), role);
            x = self.apply_weights(Op::Conv { stride, padding: 1 }, name, x)?;
            x = self.builder.apply(Op::Gelu, &[x])?;
        }
        self.enter_matrix("stem.positions", Role::Positions);
        let rows = self.builder.transpose(x, &[0, 2, 1])?;
        let positions = self.weight("embed_positions.weight")?;
        let x = self.builder.binary(Binary::Add, rows, positions)?;
        self.tap("stem", x);
        Ok(x)
    }

    fn self_attention(&mut self, layer: usize, x: Value, run: Option<&Decoding>) -> Result<Value> {
        let normed = self.norm(layer, "self_attn_layer_norm", x)?;
        let query = self.linear(layer, "self_attn.q_proj", Role::Scores, normed)?;
        let mut memory = self.keys_and_values(layer, "self_attn", normed)?;
        self.enter(&format!("{layer}.self_attn"));
        if let Some(Decoding { cache_length: Some(length), positions, .. }) = run {
            memory = self.cache(layer, memory, Some((length, *positions)))?;
        }
        let lone_key = self.builder.type_of(memory[0]).shape[1] == 1;
        let (mask, operand) = match run {
            Some(&Decoding { mask: Some(mask), .. }) => (Mask::Additive, Some(mask)),
            Some(run) if !lone_key => (Mask::Causal, Some(run.positions)),
            _ => (Mask::None, None),
        };
        let operands: Vec<_> = [query].into_iter().chain(memory).chain(operand).collect();
        let attended = self.builder.apply(Op::Attention(self.attention(mask)), &operands)?;
        self.add_projection(layer, "self_attn.out_proj", Role::Values, attended, x)
    }

    fn cross_attention(&mut self, layer: usize, x: Value, run: &Decoding, listening: &mut Vec<Value>) -> Result<Value> {
        let normed = self.norm(layer, "encoder_attn_layer_norm", x)?;
        let query = self.linear(layer, "encoder_attn.q_proj", Role::Scores, normed)?;
        let memory = self.keys_and_values(layer, "encoder_attn", run.audio)?;
        self.enter(&format!("{layer}.encoder_attn"));
        let [key, value] = if run.cache_length.is_some() { self.cache(layer, memory, None)? } else { memory };
        let mut how = self.attention(Mask::None);
        how.probabilities = run.alignment_heads.iter().filter(|pair| pair.0 == layer).map(|pair| pair.1).collect();
        let results = self.builder.apply_all(Op::Attention(how), &[query, key, value])?;
        listening.extend(&results[1..]);
        self.add_projection(layer, "encoder_attn.out_proj", Role::Values, results[0], x)
    }

    fn mlp(&mut self, layer: usize, x: Value) -> Result<Value> {
        let normed = self.norm(layer, "final_layer_norm", x)?;
        let hidden = self.linear(layer, "fc1", Role::Mlp, normed)?;
        let hidden = self.builder.apply(Op::Gelu, &[hidden])?;
        let x = self.add_projection(layer, "fc2", Role::Mlp, hidden, x)?;
        self.tap(&layer.to_string(), x);
        Ok(x)
    }

    fn final_norm(&mut self, x: Value) -> Result<Value> {
        self.enter("norm");
        let x = self.apply_weights(Op::LayerNorm { axis: 2, epsilon: NORM_EPSILON }, "layer_norm", x)?;
        self.tap("norm", x);
        Ok(x)
    }

    fn attention(&self, mask: Mask) -> Attention {
        let head_width = self.checkpoint.dimensions().width / self.stack.heads;
        Attention::new(self.stack.heads, (head_width as f32).sqrt().recip(), mask)
    }

    fn keys_and_values(&mut self, layer: usize, attention: &str, x: Value) -> Result<[Value; 2]> {
        Ok([
            self.linear(layer, &format!("{attention}.k_proj"), Role::Scores, x)?,
            self.linear(layer, &format!("{attention}.v_proj"), Role::Values, x)?,
        ])
    }

    fn cache(&mut self, layer: usize, [key, value]: [Value; 2], written: Option<(&Dim, Value)>) -> Result<[Value; 2]> {
        let (length, positions) = written.unzip();
        let mut keep = |part, rows| {
            let operands: Vec<_> = [rows].into_iter().chain(positions).collect();
            self.builder.apply(Op::Cache(Cache::new(layer, part, self.stack.heads, length.cloned())), &operands)
        };
        Ok([keep(CachePart::Key, key)?, keep(CachePart::Value, value)?])
    }

    fn add_projection(&mut self, layer: usize, name: &str, role: Role, x: Value, residual: Value) -> Result<Value> {
        let projected = self.linear(layer, name, role, x)?;
        self.builder.binary(Binary::Add, residual, projected)
    }

    fn norm(&mut self, layer: usize, name: &str, x: Value) -> Result<Value> {
        self.enter(&format!("{layer}.{name}"));
        self.apply_weights(Op::LayerNorm { axis: 2, epsilon: NORM_EPSILON }, &format!("layers.{layer}.{name}"), x)
    }

    fn linear(&mut self, layer: usize, name: &str, role: Role, x: Value) -> Result<Value> {
        let role = match (self.name, layer, role) {
            ("encoder", 0, Role::Scores) => Role::FirstScores,
            ("encoder", 0, Role::Values) => Role::FirstValues,
            _ => role,
        };
        self.enter_matrix(&format!("{layer}.{name}"), role);
        self.apply_weights(Op::Linear, &format!("layers.{layer}.{name}"), x)
    }

    /// Applies `op` to `x`, `NAME.weight` and `NAME.bias`, which keys lack.
    fn apply_weights(&mut self, op: Op, name: &str, x: Value) -> Result<Value> {
        let mut operands = vec![x, self.weight(&format!("{name}.weight"))?];
        if !name.ends_with("k_proj") {
            operands.push(self.weight(&format!("{name}.bias"))?);
        }
        self.builder.apply(op, &operands)
    }

    fn weight(&mut self, name: &str) -> Result<Value> {
        let name = format!("{}.{name}", self.name);
        let weight =
            self.checkpoint.weight(&name).ok_or_else(|| Error::Malformed(format!("there is no weight {name}")))?;
        Ok(self.builder.constant(weight.clone()))
    }

    fn enter(&mut self, scope: &str) {
        self.builder.set_scope(&format!("{}.{scope}", self.name));
    }

    fn enter_matrix(&mut self, scope: &str, role: Role) {
        self.enter(scope);
        self.builder.set_role(role);
    }

    fn tap(&mut self, layer: &str, x: Value) {
        self.builder.tap(&format!("{}.{layer}", self.name), x, Layout::Rows);
    }
}

fn mean(builder: &mut Builder, terms: &[Value]) -> Result<Option<Value>> {
    let Some((&first, rest)) = terms.split_first() else { return Ok(None) };
    let sum = rest.iter().try_fold(first, |sum, &term| builder.binary(Binary::Add, sum, term))?;
    builder.binary_scalar(Binary::Mul, sum, (terms.len() as f32).recip()).map(Some)
}
