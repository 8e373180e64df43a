//! The one builder of Whisper's functions. Every target gets its encoder and decoder from here.
//!
//! The first two parts of a scope name a layer (`encoder.stem`, `decoder.3`), and each layer's output is a tap.

use wgc_ir::{Attention, Binary, Builder, Cache, CachePart, Dim, Error, Layout, Mask, Op, Result, Role, Value};

use crate::AttentionKind::{CrossAttention, SelfAttention};
use crate::mel::FRAMES_PER_POSITION;
use crate::{AttentionKind, Checkpoint, Half, Part, Stack, WeightId};

const NORM: Op = Op::LayerNorm { axis: 2, epsilon: 1e-5 };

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
    /// An additive mask for cross-attention, `[1, S]`.
    pub audio_mask: Option<Value>,
    /// For a consumer that fixes the length of cross-attention's caches: the indices that pad the audio's rows to that
    /// length, and those that take them back from its start.
    pub audio_padding: Option<[Value; 2]>,
    /// The `(layer, head)` pairs whose cross-attention is averaged into [`Decoded::alignment`].
    pub alignment_heads: Vec<(usize, usize)>,
}

impl Decoding {
    /// A causal run with no cache.
    pub fn new(tokens: Value, positions: Value, audio: Value) -> Self {
        let (cache_length, mask, audio_mask, audio_padding, alignment_heads) = Default::default();
        Self { tokens, positions, audio, cache_length, mask, audio_mask, audio_padding, alignment_heads }
    }
}

/// What one run of the decoder gives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decoded {
    /// The scores `[B, N, V]` of each next token.
    pub logits: Value,
    /// Where in the audio each token attends, `[B, N, S]`, if alignment heads were given.
    pub alignment: Option<Value>,
}

impl Checkpoint {
    /// Adds the encoder, which turns an `f32` spectrogram `[B, M, 2S]` into `[B, S, D]`.
    pub fn encode(&self, builder: &mut Builder, mel: Value) -> Result<Value> {
        let mut half = HalfBuilder { checkpoint: self, builder, half: Half::Encoder, stack: self.dimensions().encoder };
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
        let embedding = half.enter_weight(Half::Decoder.weight(Part::TokenEmbedding));
        let tokens = half.builder.apply(Op::Gather, &[embedding, run.tokens])?;
        let table = half.enter_weight(Half::Decoder.weight(Part::Positions));
        let positions = half.builder.apply(Op::Gather, &[table, run.positions])?;
        let mut x = half.builder.binary(Binary::Add, tokens, positions)?;
        half.tap("embed", x);

        let mut alignments = Vec::new();
        for layer in 0..half.stack.layers {
            x = half.self_attention(layer, x, Some(run))?;
            x = half.cross_attention(layer, x, run, &mut alignments)?;
            x = half.mlp(layer, x)?;
        }
        let x = half.final_norm(x)?;
        half.enter("logits");
        let output = self.untied_output().map_or(embedding, |matrix| half.builder.constant(matrix.clone()));
        let logits = half.builder.apply(Op::Linear, &[x, output])?;
        half.enter("alignment");
        Ok(Decoded { logits, alignment: mean(builder, &alignments)? })
    }

    /// Adds the part of the decoder that depends on the audio alone: each layer's keys and values, `[B, S, D]`.
    pub fn cross_keys_and_values(&self, builder: &mut Builder, audio: Value) -> Result<Vec<[Value; 2]>> {
        let mut half = self.decoder_half(builder)?;
        (0..half.stack.layers).map(|layer| half.keys_and_values(layer, CrossAttention, audio)).collect()
    }

    fn decoder_half<'a>(&'a self, builder: &'a mut Builder) -> Result<HalfBuilder<'a>> {
        let missing = || Error::Unsupported("this checkpoint is an encoder alone, and has no decoder".into());
        Ok(HalfBuilder {
            checkpoint: self,
            builder,
            half: Half::Decoder,
            stack: self.dimensions().decoder.ok_or_else(missing)?,
        })
    }
}

/// The encoder or the decoder, while it is being built.
struct HalfBuilder<'a> {
    checkpoint: &'a Checkpoint,
    builder: &'a mut Builder,
    half: Half,
    stack: Stack,
}

impl HalfBuilder<'_> {
    fn stem(&mut self, mel: Value) -> Result<Value> {
        self.enter("stem.padding");
        let mut x = crate::mel::padded(self.builder, mel, FRAMES_PER_POSITION * self.checkpoint.encoded_positions())?;
        for (part, stride) in [(Part::Conv1, 1), (Part::Conv2, 2)] {
            x = self.apply_weights(Op::Conv { stride, padding: 1 }, self.half.weight(part), x)?;
            x = self.builder.apply(Op::Gelu, &[x])?;
        }
        let table = self.half.weight(Part::Positions);
        self.enter_scope_of(table);
        let rows = self.builder.transpose(x, &[0, 2, 1])?;
        let positions = self.enter_weight(table);
        let x = self.builder.binary(Binary::Add, rows, positions)?;
        self.tap("stem", x);
        Ok(x)
    }

    fn self_attention(&mut self, layer: usize, x: Value, run: Option<&Decoding>) -> Result<Value> {
        let normed = self.norm(layer, Part::AttentionNorm(SelfAttention), x)?;
        let query = self.linear(layer, Part::Query(SelfAttention), normed)?;
        let mut memory = self.keys_and_values(layer, SelfAttention, normed)?;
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
        self.add_projection(layer, Part::AttentionOutput(SelfAttention), attended, x)
    }

    fn cross_attention(
        &mut self,
        layer: usize,
        x: Value,
        run: &Decoding,
        alignments: &mut Vec<Value>,
    ) -> Result<Value> {
        let normed = self.norm(layer, Part::AttentionNorm(CrossAttention), x)?;
        let query = self.linear(layer, Part::Query(CrossAttention), normed)?;
        let memory = self.keys_and_values(layer, CrossAttention, run.audio)?;
        self.enter(&format!("{layer}.encoder_attn"));
        let memory = match (&run.cache_length, run.audio_padding) {
            (Some(_), Some(padding)) => self.padded_cache(layer, memory, padding)?,
            (Some(_), None) => self.cache(layer, memory, None)?,
            (None, _) => memory,
        };
        let mut how = self.attention(run.audio_mask.map_or(Mask::None, |_| Mask::Additive));
        how.probabilities = run.alignment_heads.iter().filter(|pair| pair.0 == layer).map(|pair| pair.1).collect();
        let operands: Vec<_> = [query].into_iter().chain(memory).chain(run.audio_mask).collect();
        let results = self.builder.apply_all(Op::Attention(how), &operands)?;
        alignments.extend(&results[1..]);
        self.add_projection(layer, Part::AttentionOutput(CrossAttention), results[0], x)
    }

    fn mlp(&mut self, layer: usize, x: Value) -> Result<Value> {
        let normed = self.norm(layer, Part::MlpNorm, x)?;
        let hidden = self.linear(layer, Part::MlpInput, normed)?;
        let hidden = self.builder.apply(Op::Gelu, &[hidden])?;
        let x = self.add_projection(layer, Part::MlpOutput, hidden, x)?;
        self.tap(&layer.to_string(), x);
        Ok(x)
    }

    fn final_norm(&mut self, x: Value) -> Result<Value> {
        let x = self.apply_weights(NORM, self.half.weight(Part::FinalNorm), x)?;
        self.tap("norm", x);
        Ok(x)
    }

    fn attention(&self, mask: Mask) -> Attention {
        let head_width = self.checkpoint.dimensions().width / self.stack.heads;
        Attention::new(self.stack.heads, (head_width as f32).sqrt().recip(), mask)
    }

    fn keys_and_values(&mut self, layer: usize, kind: AttentionKind, x: Value) -> Result<[Value; 2]> {
        Ok([self.linear(layer, Part::Key(kind), x)?, self.linear(layer, Part::Value(kind), x)?])
    }

    fn cache(&mut self, layer: usize, [key, value]: [Value; 2], written: Option<(&Dim, Value)>) -> Result<[Value; 2]> {
        let (length, positions) = written.unzip();
        let mut keep = |part, rows| {
            let operands: Vec<_> = [rows].into_iter().chain(positions).collect();
            self.builder.apply(Op::Cache(Cache::new(layer, part, self.stack.heads, length.cloned())), &operands)
        };
        Ok([keep(CachePart::Key, key)?, keep(CachePart::Value, value)?])
    }

    fn padded_cache(
        &mut self,
        layer: usize,
        [key, value]: [Value; 2],
        [padded, kept]: [Value; 2],
    ) -> Result<[Value; 2]> {
        let memory = [self.take_rows(key, padded)?, self.take_rows(value, padded)?];
        let [key, value] = self.cache(layer, memory, None)?;
        self.enter(&format!("{layer}.encoder_attn.prefix"));
        self.builder.set_role(Role::Prefix);
        let memory = [self.take_rows(key, kept)?, self.take_rows(value, kept)?];
        self.enter(&format!("{layer}.encoder_attn"));
        Ok(memory)
    }

    /// It goes head by head, which is how caches are stored, so that no long one is transposed.
    fn take_rows(&mut self, rows: Value, indices: Value) -> Result<Value> {
        let heads = self.builder.split_heads(rows, self.stack.heads)?;
        let heads = self.builder.apply(Op::Take { axis: 2 }, &[heads, indices])?;
        self.builder.merge_heads(heads)
    }

    fn add_projection(&mut self, layer: usize, part: Part, x: Value, residual: Value) -> Result<Value> {
        let projected = self.linear(layer, part, x)?;
        self.builder.binary(Binary::Add, residual, projected)
    }

    fn norm(&mut self, layer: usize, part: Part, x: Value) -> Result<Value> {
        self.apply_weights(NORM, self.half.layer_weight(layer, part), x)
    }

    fn linear(&mut self, layer: usize, part: Part, x: Value) -> Result<Value> {
        self.apply_weights(Op::Linear, self.half.layer_weight(layer, part), x)
    }

    /// Applies `op` to `x`, a weight and any bias of that.
    fn apply_weights(&mut self, op: Op, id: WeightId, x: Value) -> Result<Value> {
        let mut operands = vec![x, self.enter_weight(id)];
        operands.extend(id.bias().map(|bias| self.builder.constant(self.checkpoint[bias].clone())));
        self.builder.apply(op, &operands)
    }

    fn enter_weight(&mut self, id: WeightId) -> Value {
        self.enter_scope_of(id);
        self.builder.constant(self.checkpoint[id].clone())
    }

    fn enter_scope_of(&mut self, id: WeightId) {
        self.builder.set_scope(&id.scope());
        match id.part {
            Part::Conv1 => self.builder.set_role(Role::Entry),
            Part::Positions => self.builder.set_role(Role::Positions),
            _ => {}
        }
    }

    fn enter(&mut self, scope: &str) {
        self.builder.set_scope(&format!("{}.{scope}", self.half));
    }

    fn tap(&mut self, layer: &str, x: Value) {
        self.builder.tap(&format!("{}.{layer}", self.half), x, Layout::Rows);
    }
}

fn mean(builder: &mut Builder, terms: &[Value]) -> Result<Option<Value>> {
    let Some((&first, rest)) = terms.split_first() else { return Ok(None) };
    let sum = rest.iter().try_fold(first, |sum, &term| builder.binary(Binary::Add, sum, term))?;
    builder.binary_scalar(Binary::Mul, sum, (terms.len() as f32).recip()).map(Some)
}
