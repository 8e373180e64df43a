//! How each op is spelled in MIL. Core ML's compiler wants even the parameters that Apple documents as optional.

use wgc_ir::{Binary, Call, Constant, Encoding, Node, Op, Reduction, Result, Unary};

use super::mil::{self, DataType, Elements};
use super::program::Argument::{self, Bool, Int, Ints, Tensor, Text, Values};
use super::program::{ProgramWriter, data_type, fixed_shape};
use crate::cannot_express;

impl ProgramWriter<'_> {
    pub(super) fn translate(&mut self, node: &Node) -> Result<()> {
        let result = self.module.type_of(node.result());
        let float = |number| Tensor(Constant::scalar(number, result.dtype));
        // The names of the operands, and then the other parameters.
        let (kind, operands, mut arguments): (_, &[&str], Vec<(&str, Argument)>) = match node.op {
            Op::Constant(_) => return Ok(()),
            Op::Dequantize(encoding) => return self.dequantize(node, encoding),
            Op::Cast(dtype) => ("cast", &["x"], vec![("dtype", Text(data_type(dtype)?.name()))]),
            Op::Reshape(_) => ("reshape", &["x"], vec![("shape", Ints(fixed_shape(result)?))]),
            Op::Transpose(ref order) => ("transpose", &["x"], vec![("perm", Ints(order.clone()))]),
            Op::Split { axis, ref sizes } => {
                ("split", &["x"], vec![("axis", Int(axis)), ("split_sizes", Ints(sizes.clone()))])
            }
            Op::Concat { axis } => (
                "concat",
                &[],
                vec![("values", Values(node.operands.clone())), ("axis", Int(axis)), ("interleave", Bool(false))],
            ),
            Op::RepeatTwice { axis } => (
                "concat",
                &[],
                vec![("values", Values(node.operands.repeat(2))), ("axis", Int(axis)), ("interleave", Bool(true))],
            ),
            // A convolution of each channel alone needs no reshape, and the Neural Engine is known to run it.
            Op::AveragePairs { .. } => {
                let channels = result.shape[1].offset();
                let halves = Constant::literal(result.dtype, &[channels, 1, 1, 2], vec![0.5; 2 * channels])?;
                let mut arguments = convolution(result.rank(), 2, 0, channels);
                arguments.push(("weight", Tensor(halves)));
                ("conv", &["x"], arguments)
            }
            Op::ReflectPad { before, after } => {
                let pad = [vec![0; 2 * result.rank() - 2], vec![before, after]].concat();
                ("pad", &["x"], vec![("pad", Ints(pad)), ("mode", Text("reflect")), ("constant_val", float(0.0))])
            }
            Op::Gather if self.needs_ios16 => {
                ("gather", &["x", "indices"], vec![("axis", Int(0)), ("batch_dims", Int(0))])
            }
            Op::Gather => ("gather", &["x", "indices"], vec![("axis", Int(0))]),
            Op::Unary(Unary::Erf) => ("erf", &["x"], vec![]),
            Op::Unary(Unary::Log) => ("log", &["x"], vec![("epsilon", float(1e-45))]),
            Op::Unary(Unary::Sqrt) => ("sqrt", &["x"], vec![]),
            Op::Binary(Binary::Add) => ("add", &["x", "y"], vec![]),
            Op::Binary(Binary::Sub) => ("sub", &["x", "y"], vec![]),
            Op::Binary(Binary::Mul) => ("mul", &["x", "y"], vec![]),
            Op::Binary(Binary::Div) => ("real_div", &["x", "y"], vec![]),
            Op::Binary(Binary::Max) => ("maximum", &["x", "y"], vec![]),
            Op::Binary(Binary::Min) => ("minimum", &["x", "y"], vec![]),
            Op::Binary(Binary::Equal) => ("equal", &["x", "y"], vec![]),
            Op::Binary(Binary::LessEqual) => ("less_equal", &["x", "y"], vec![]),
            Op::Select => ("select", &["cond", "a", "b"], vec![]),
            Op::Reduce { kind: kind @ (Reduction::Max | Reduction::Mean), axis } => {
                let kind = if kind == Reduction::Max { "reduce_max" } else { "reduce_mean" };
                (kind, &["x"], vec![("axes", Ints(vec![axis])), ("keep_dims", Bool(true))])
            }
            Op::Softmax { axis } => ("softmax", &["x"], vec![("axis", Int(axis))]),
            Op::MatMul => ("matmul", &["x", "y"], vec![("transpose_x", Bool(false)), ("transpose_y", Bool(false))]),
            Op::Einsum => {
                ("einsum", &[], vec![("values", Values(node.operands.clone())), ("equation", Text("nchw,nwhu->nchu"))])
            }
            Op::Linear if let Call::Linear { bias: None, .. } = node.call() => {
                let width = result.shape[result.rank() - 1].offset();
                let zeros = Constant::literal(result.dtype, &[width], vec![0.0; width])?;
                ("linear", &["x", "weight"], vec![("bias", Tensor(zeros))])
            }
            Op::Linear => ("linear", &["x", "weight", "bias"], vec![]),
            Op::Conv { stride, padding } => {
                ("conv", &["x", "weight", "bias"], convolution(result.rank(), stride, padding, 1))
            }
            Op::LayerNorm { axis, epsilon } => {
                ("layer_norm", &["x", "gamma", "beta"], vec![("axes", Ints(vec![axis])), ("epsilon", float(epsilon))])
            }
            Op::Gelu => ("gelu", &["x"], vec![("mode", Text("EXACT"))]),
            ref op => return Err(cannot_express("Core ML", op)),
        };
        arguments.extend(operands.iter().zip(&node.operands).map(|(&key, &operand)| (key, Values(vec![operand]))));
        self.operation(kind, arguments, Vec::new(), &node.results)
    }

    /// The iOS 16 ops for compressed weights keep their parameters in attributes.
    fn dequantize(&mut self, node: &Node, encoding: Encoding) -> Result<()> {
        let (kind, keys, last): (_, &[&str], _) = match encoding {
            Encoding::Affine => (
                "constexpr_affine_dequantize",
                &["quantized_data", "scale", "zero_point"],
                ("axis", self.literal(&Int(0))?),
            ),
            Encoding::Palette => {
                let shape = fixed_shape(self.module.type_of(node.result()))?;
                let bytes = mil::Bytes(shape.iter().flat_map(|&length| (length as u32).to_le_bytes()).collect());
                let shape = mil::Value::inline(DataType::Uint32, &[shape.len()], Elements::Bytes(bytes));
                ("constexpr_lut_to_dense", &["indices", "lut"], ("shape", shape))
            }
            _ => return Err(cannot_express("Core ML", &node.op)),
        };
        let mut attributes = vec![last];
        for (&key, &part) in keys.iter().zip(&node.operands) {
            attributes.push((key, self.literal(&Values(vec![part]))?));
        }
        self.operation(kind, Vec::new(), attributes, &node.results)
    }
}

/// The parameters of a convolution along the last axis.
fn convolution(rank: usize, stride: usize, padding: usize, groups: usize) -> Vec<(&'static str, Argument)> {
    let still_axes = rank - 3;
    vec![
        ("strides", Ints([vec![1; still_axes], vec![stride]].concat())),
        ("dilations", Ints(vec![1; still_axes + 1])),
        ("pad_type", Text(if padding == 0 { "valid" } else { "custom" })),
        ("pad", Ints([vec![0; 2 * still_axes], vec![padding; 2]].concat())),
        ("groups", Int(groups)),
    ]
}
