//! Turns caches into inputs and outputs, for runtimes that keep no state.

use std::collections::HashMap;

use wgc_ir::{
    Binary, Builder, Cache, Call, DType, Dim, Error, Module, Node, Op, Result, Rewriter, TensorType, Value, shape,
};

/// How the caller stores a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheLayout {
    /// `[B, H, T, D / H]`
    Heads,
    /// `[B, H, D / H, T]`, which keys are multiplied in.
    TransposedHeads,
    /// `[B, D, 1, T]`
    ChannelsFirst,
    /// `[1, B, T, D]`, which is stacked along axis 0.
    Layers,
}

impl CacheLayout {
    /// Turns rows `[B, T, D]` into this layout.
    pub fn store(self, builder: &mut Builder, rows: Value, heads: usize) -> Result<Value> {
        match self {
            Self::Heads => builder.split_heads(rows, heads),
            Self::TransposedHeads => builder.split_heads(rows, heads).and_then(|x| builder.transpose(x, &[0, 1, 3, 2])),
            Self::ChannelsFirst => builder.to_channels_first(rows),
            Self::Layers => builder.dims(rows).and_then(|[b, t, d]| builder.reshape(rows, shape![1, b, t, d])),
        }
    }

    fn load(self, builder: &mut Builder, stored: Value) -> Result<Value> {
        match self {
            Self::Heads => builder.merge_heads(stored),
            Self::TransposedHeads => builder.transpose(stored, &[0, 1, 3, 2]).and_then(|x| builder.merge_heads(x)),
            Self::ChannelsFirst => builder.to_rows(stored),
            Self::Layers => builder.dims(stored).and_then(|[_, b, t, d]| builder.reshape(stored, shape![b, t, d])),
        }
    }

    fn sequence_axis(self) -> usize {
        if matches!(self, Self::Heads | Self::Layers) { 2 } else { 3 }
    }

    fn stacking_axis(self) -> usize {
        usize::from(self != Self::Layers)
    }
}

/// How new rows get into a cache that has a length.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CacheUpdate<'a> {
    /// They are appended to the past, and the whole comes out. With no input, there is no past.
    Grow,
    /// They are written at their positions in a table of fixed length, and the whole comes out.
    Scatter,
    /// One row is blended into a table of fixed length by the one-hot `[1, T]` input of this name.
    /// Only the row comes out, for the caller to store.
    Blend(&'a str),
}

/// Where one cache enters and leaves a module. Caches that name the same port are stacked in it, along axis 1
/// unless their layout says otherwise.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachePorts {
    /// The input that brings it in. Without one, a cache that has no length is computed on every run.
    pub input: Option<String>,
    /// The output that takes it out.
    pub output: Option<String>,
    /// The layout of both.
    pub layout: CacheLayout,
}

impl CachePorts {
    /// Ports with these fields.
    pub fn new(input: Option<String>, output: Option<String>, layout: CacheLayout) -> Self {
        Self { input, output, layout }
    }
}

/// How a consumer keeps its caches.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct CachePolicy<'a> {
    /// How rows are added.
    pub update: CacheUpdate<'a>,
    /// The element type of the new ports.
    pub dtype: DType,
    /// The ports of each cache.
    pub ports: &'a dyn Fn(&Cache) -> CachePorts,
}

impl<'a> CachePolicy<'a> {
    /// A policy with these fields.
    pub fn new(update: CacheUpdate<'a>, dtype: DType, ports: &'a dyn Fn(&Cache) -> CachePorts) -> Self {
        Self { update, dtype, ports }
    }
}

/// Replaces each [`Op::Cache`] by ports, which follow the module's own in the order of the caches.
/// An input that only served to fill a cache is dropped.
///
/// It decides a signature, so it is a target's tool and not a [`Pass`](crate::Pass).
pub fn expose_caches(module: &Module, policy: &CachePolicy) -> Result<Module> {
    let mut exposer =
        Exposer { module, policy, rewriter: Rewriter::new(module), inputs: HashMap::new(), outputs: Vec::new() };
    for node in module.nodes() {
        let operands = exposer.rewriter.enter(node)?;
        let results = match node.op.call(&operands) {
            Call::Cache { how, rows, positions } => vec![exposer.expose(how, rows, positions)?],
            _ => exposer.rewriter.apply_all(node.op.clone(), &operands)?,
        };
        exposer.rewriter.set_results(node, &results);
    }
    let Exposer { mut rewriter, outputs, .. } = exposer;
    for (name, layout, pieces) in outputs {
        let stacked = rewriter.concat(&pieces, layout.stacking_axis())?;
        let output = rewriter.cast(stacked, policy.dtype)?;
        rewriter.output(&name, output);
    }
    rewriter.finish()?.without_unused_inputs()
}

struct Exposer<'a> {
    module: &'a Module,
    policy: &'a CachePolicy<'a>,
    rewriter: Rewriter<'a>,
    /// For each new input, the pieces that no cache has taken yet, last first.
    inputs: HashMap<String, Vec<Value>>,
    outputs: Vec<(String, CacheLayout, Vec<Value>)>,
}

impl Exposer<'_> {
    /// The rows that attention reads in place of a cache's result.
    fn expose(&mut self, cache: &Cache, rows: Value, positions: Option<Value>) -> Result<Value> {
        let CachePorts { input, output, layout } = (self.policy.ports)(cache);
        let axis = layout.sequence_axis();
        let [_, count, _] = self.rewriter.dims(rows)?;
        let fresh = layout.store(&mut self.rewriter, rows, cache.heads)?;
        let unfit =
            || Error::Unsupported(format!("{} does not fit {:?}", Op::Cache(cache.clone()), self.policy.update));

        let (table, outgoing) = match (&cache.length, self.policy.update, input) {
            (None, _, None) => (rows, fresh),
            (Some(length), CacheUpdate::Grow, None) if *length == count => (rows, fresh),
            (None, _, Some(name)) => {
                let stored = self.input(name, fresh, layout, count)?;
                (layout.load(&mut self.rewriter, stored)?, stored)
            }
            (Some(_), CacheUpdate::Grow, Some(name)) => {
                let past = Dim::symbol(cache.past(&count).ok_or_else(unfit)?);
                let earlier = self.input(name, fresh, layout, past)?;
                let grown = self.rewriter.concat(&[earlier, fresh], axis)?;
                (layout.load(&mut self.rewriter, grown)?, grown)
            }
            (Some(length), CacheUpdate::Scatter, Some(name)) => {
                let earlier = self.input(name, fresh, layout, length.clone())?;
                let written = scatter(&mut self.rewriter, axis, [earlier, fresh, positions.ok_or_else(unfit)?])?;
                (layout.load(&mut self.rewriter, written)?, written)
            }
            (Some(length), CacheUpdate::Blend(mask), Some(name)) if count == 1 => {
                let earlier = self.input(name, fresh, layout, length.clone())?;
                let earlier = layout.load(&mut self.rewriter, earlier)?;
                (self.blend(earlier, rows, mask)?, fresh)
            }
            _ => return Err(unfit()),
        };
        if let Some(name) = output {
            match self.outputs.iter_mut().find(|(other, ..)| *other == name) {
                Some((.., pieces)) => pieces.push(outgoing),
                None => self.outputs.push((name, layout, vec![outgoing])),
            }
        }
        Ok(table)
    }

    /// The next piece of an input: like `fresh`, but `length` long. The input is declared when first asked for.
    fn input(&mut self, name: String, fresh: Value, layout: CacheLayout, length: Dim) -> Result<Value> {
        if !self.inputs.contains_key(&name) {
            let shares =
                |node: &&Node| matches!(&node.op, Op::Cache(c) if (self.policy.ports)(c).input.as_ref() == Some(&name));
            let TensorType { dtype, mut shape, .. } = self.rewriter.type_of(fresh).clone();
            let axis = layout.stacking_axis();
            let piece = shape[axis].offset();
            shape[axis] = (piece * self.module.nodes().iter().filter(shares).count()).into();
            shape[layout.sequence_axis()] = length;
            let input = self.rewriter.input(&name, TensorType::new(self.policy.dtype, shape));
            let input = self.rewriter.cast(input, dtype)?;
            self.inputs.insert(name.clone(), self.rewriter.chunks(input, axis, piece)?.into_iter().rev().collect());
        }
        Ok(self.inputs.get_mut(&name).and_then(Vec::pop).expect("the input has a piece for each cache that names it"))
    }

    /// `earlier * (1 - mask) + row * mask`
    fn blend(&mut self, earlier: Value, row: Value, mask_name: &str) -> Result<Value> {
        let builder = &mut self.rewriter;
        let ([_, length, _], dtype) = (builder.dims(earlier)?, builder.type_of(earlier).dtype);
        let declared = builder.inputs().iter().find(|port| port.name == mask_name).map(|port| port.value);
        let mask = declared
            .unwrap_or_else(|| builder.input(mask_name, TensorType::new(self.policy.dtype, shape![1, &length])));
        let mask = builder.cast(mask, dtype)?;
        let mask = builder.reshape(mask, shape![1, length, 1])?;
        let one = builder.scalar(1.0, dtype);
        let elsewhere = builder.binary(Binary::Sub, one, mask)?;
        let (kept, written) =
            (builder.binary(Binary::Mul, earlier, elsewhere)?, builder.binary(Binary::Mul, row, mask)?);
        builder.binary(Binary::Add, kept, written)
    }
}

/// `table` with any number of `rows` written at their positions, which follow one another.
fn scatter(builder: &mut Builder, axis: usize, [table, rows, positions]: [Value; 3]) -> Result<Value> {
    let (TensorType { dtype, shape, .. }, length) =
        (builder.type_of(positions).clone(), builder.type_of(table).shape[axis].clone());
    if shape[0] == 1 {
        return builder.apply(Op::Scatter { axis }, &[table, rows, positions]);
    }
    // Each slot takes its own row of the table, or one of the rows after the table.
    let slots = builder.apply(Op::Range { start: 0.into(), length: length.clone(), dtype }, &[])?;
    let slots = builder.reshape(slots, shape![&length, 1])?;
    let is_written = builder.binary(Binary::Equal, slots, positions)?;
    let fresh = builder.apply(Op::Range { start: length.clone(), length: shape[0].clone(), dtype }, &[])?;
    let (fresh, own) = (builder.cast(fresh, DType::F32)?, builder.cast(slots, DType::F32)?);
    let sources = builder.apply(Op::Select, &[is_written, fresh, own])?;
    let sources = builder.max_over(sources, &[1])?;
    let sources = builder.reshape(sources, shape![length])?;
    let (both, sources) = (builder.concat(&[table, rows], axis)?, builder.cast(sources, dtype)?);
    builder.apply(Op::Take { axis }, &[both, sources])
}
