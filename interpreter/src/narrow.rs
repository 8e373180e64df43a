//! Keeps a matrix in f16 where that loses nothing, which halves its memory and the time of a step of decoding.

use half::f16;
use half::slice::HalfFloatSliceExt;
use half::vec::HalfFloatVecExt;
use wgc_ir::{Call, Node, Op, Result, Value};

use crate::thin::{self, Elements};
use crate::{Tensor, movement, ops};

const PIECE: usize = 1 << 12;

#[derive(Clone)]
pub(crate) struct Narrow {
    shape: Vec<usize>,
    values: Vec<f16>,
}

/// The operand that a node could read as a [`Narrow`].
pub(crate) fn matrix_of(node: &Node) -> Option<Value> {
    match node.call() {
        Call::Linear { weight, .. } | Call::Conv { weight, .. } => Some(weight),
        Call::Gather { table, .. } => Some(table),
        _ => None,
    }
}

impl Narrow {
    pub(crate) fn exactly(matrix: &Tensor) -> Option<Self> {
        let mut values = Vec::with_capacity(matrix.values().len());
        for piece in matrix.values().chunks(PIECE) {
            let narrowed = Vec::<f16>::from_f32_slice(piece);
            (narrowed.to_f32_vec() == piece).then(|| values.extend(narrowed))?;
        }
        Some(Self { shape: matrix.shape().to_vec(), values })
    }

    /// Like [`ops::compute`], given the operands other than this one.
    pub(crate) fn compute(&self, op: &Op, mut operands: Vec<Tensor>, shape: Vec<usize>) -> Result<Vec<Tensor>> {
        let (outputs, width) = (self.shape[0], self.shape[1..].iter().product::<usize>());
        let values = match (op, &operands[..]) {
            (Op::Gather, [indices]) => {
                let row =
                    |&index| Ok(self.values[movement::checked_index(index, outputs)? * width..][..width].to_f32_vec());
                indices.values().iter().map(row).collect::<Result<Vec<_>>>()?.concat()
            }
            (_, [x, bias @ ..]) if ops::is_thin(op, x, &self.shape) => thin::product(
                x.values(),
                Elements::Half(&self.values),
                [outputs, width],
                bias.first().map(Tensor::values),
            ),
            _ => {
                operands.insert(1, Tensor::from_parts(self.shape.clone(), self.values.to_f32_vec()));
                return ops::compute(op, operands, shape);
            }
        };
        Ok(vec![Tensor::from_parts(shape, values)])
    }
}
