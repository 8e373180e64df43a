use crate::{Attention, Cache, Node, Op, Value};

/// An op's operands by name. [`Op`] says what each means.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Call<'a> {
    Gather {
        table: Value,
        indices: Value,
    },
    Scatter {
        table: Value,
        slice: Value,
        position: Value,
    },
    Select {
        condition: Value,
        a: Value,
        b: Value,
    },
    Linear {
        x: Value,
        weight: Value,
        bias: Option<Value>,
    },
    Conv {
        x: Value,
        weight: Value,
        bias: Option<Value>,
    },
    LayerNorm {
        x: Value,
        affine: Option<[Value; 2]>,
    },
    Attention {
        how: &'a Attention,
        query: Value,
        key: Value,
        value: Value,
        mask: Option<Value>,
    },
    Cache {
        how: &'a Cache,
        rows: Value,
        positions: Option<Value>,
    },
    Dequantize {
        codes: Value,
        floats: Value,
        zero_points: Option<Value>,
    },
    /// Any other op on one tensor.
    Unary {
        x: Value,
    },
    /// An op whose operands are all alike, or that has none.
    Other,
}

impl Op {
    /// Names `operands`, which are a node's own or their new values in a rewrite.
    pub fn call(&self, operands: &[Value]) -> Call<'_> {
        let optional = |rest: &[Value]| rest.first().copied();
        match (self, operands) {
            (Op::Gather, &[table, indices]) => Call::Gather { table, indices },
            (Op::Scatter { .. }, &[table, slice, position]) => Call::Scatter { table, slice, position },
            (Op::Select, &[condition, a, b]) => Call::Select { condition, a, b },
            (Op::Linear, &[x, weight, ref rest @ ..]) => Call::Linear { x, weight, bias: optional(rest) },
            (Op::Conv { .. }, &[x, weight, ref rest @ ..]) => Call::Conv { x, weight, bias: optional(rest) },
            (Op::LayerNorm { .. }, &[x, ref rest @ ..]) => Call::LayerNorm { x, affine: rest.try_into().ok() },
            (Op::Attention(how), &[query, key, value, ref rest @ ..]) => {
                Call::Attention { how, query, key, value, mask: optional(rest) }
            }
            (Op::Cache(how), &[rows, ref rest @ ..]) => Call::Cache { how, rows, positions: optional(rest) },
            (Op::Dequantize(_), &[codes, floats, ref rest @ ..]) => {
                Call::Dequantize { codes, floats, zero_points: optional(rest) }
            }
            (_, &[x]) => Call::Unary { x },
            _ => Call::Other,
        }
    }
}

impl Node {
    /// The operands by name.
    pub fn call(&self) -> Call<'_> {
        self.op.call(&self.operands)
    }

    /// The first result, which for most ops is the only one.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}
