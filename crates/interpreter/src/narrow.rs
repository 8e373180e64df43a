//! Keeps a matrix in f16 where that loses nothing, which halves its memory and the time of a step of decoding.

use rten_simd::{SimdOp, f16};
use rten_vecmath::{ExtendInit, F16ToF32, F32ToF16};
use wgc_ir::{Call, Node, Op, Result, Value};

use crate::{Tensor, movement, ops, thin};

const PIECE: usize = 1 << 12;

#[derive(Clone)]
pub(crate) struct HalfMatrix {
    shape: Vec<usize>,
    values: Vec<f16>,
}

/// The operand that a node could read as a [`HalfMatrix`].
pub(crate) fn matrix_of(node: &Node) -> Option<Value> {
    match node.call() {
        Call::Linear { weight, .. } | Call::Conv { weight, .. } => Some(weight),
        Call::Gather { table, .. } => Some(table),
        _ => None,
    }
}

impl HalfMatrix {
    pub(crate) fn exactly(matrix: &Tensor) -> Option<Self> {
        let mut values = Vec::with_capacity(matrix.values().len());
        for piece in matrix.values().chunks(PIECE) {
            let start = values.len();
            values.extend_init(|spare| F32ToF16::new(piece, &mut spare[..piece.len()]).dispatch());
            (widened(&values[start..]) == piece).then_some(())?;
        }
        Some(Self { shape: matrix.shape().to_vec(), values })
    }

    /// Like [`ops::compute`], given the operands other than this one.
    pub(crate) fn compute(&self, op: &Op, mut operands: Vec<Tensor>, shape: Vec<usize>) -> Result<Vec<Tensor>> {
        let (outputs, width) = (self.shape[0], self.shape[1..].iter().product::<usize>());
        let result = match (op, &operands[..]) {
            (Op::Gather, [indices]) => {
                let row =
                    |&index| Ok(widened(&self.values[movement::checked_index(index, outputs)? * width..][..width]));
                Tensor::from_parts(shape, indices.values().iter().map(row).collect::<Result<Vec<_>>>()?.concat())
            }
            (_, [x, bias @ ..]) if ops::is_thin(op, x, &self.shape) => {
                thin::product(x, &self.values, width, bias.first(), shape)
            }
            _ => {
                operands.insert(1, Tensor::from_parts(self.shape.clone(), widened(&self.values)));
                return ops::compute(op, operands, shape);
            }
        };
        Ok(vec![result])
    }
}

fn widened(halves: &[f16]) -> Vec<f32> {
    let mut values = Vec::with_capacity(halves.len());
    values.extend_init(|spare| F16ToF32::new(halves, &mut spare[..halves.len()]).dispatch());
    values
}
