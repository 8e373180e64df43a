use std::collections::HashMap;
use std::fmt::{Display, Formatter, Result};

use crate::constant::Expr;
use crate::types::{List, lowercase};
use crate::{Attention, Cache, Constant, Module, Op, Value};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let inputs = self.inputs.iter().map(|port| &port.value);
        let defined = inputs.chain(self.nodes.iter().flat_map(|node| &node.results));
        let numbers: HashMap<&Value, usize> = defined.zip(0..).collect();
        let names = |values: &[Value]| values.iter().map(|value| format!(" %{}", numbers[value])).collect::<String>();
        let types = |values: &[Value]| values.iter().map(|&v| format!(" {}", self.type_of(v))).collect::<String>();

        writeln!(f, "module {:?}", self.name)?;
        for port in &self.inputs {
            writeln!(f, "input {:?}{} :{}", port.name, names(&[port.value]), types(&[port.value]))?;
        }
        let mut place = ("", None);
        for node in &self.nodes {
            if (&*node.scope, node.role) != place {
                place = (&node.scope, node.role);
                let role = node.role.map_or(String::new(), |role| format!(" {}", lowercase(&role)));
                writeln!(f, "scope {:?}{role}", node.scope)?;
            }
            writeln!(f, " {} = {}{} :{}", names(&node.results), node.op, names(&node.operands), types(&node.results))?;
        }
        for tap in &self.taps {
            writeln!(f, "tap {:?}{} {}", tap.name, names(&[tap.value]), lowercase(&tap.layout))?;
        }
        self.outputs.iter().try_for_each(|port| writeln!(f, "output {:?}{}", port.name, names(&[port.value])))
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(self.name())?;
        match self {
            Op::Constant(constant) => write!(f, "({constant})"),
            Op::Range { start, length, dtype } => write!(f, "({dtype}, start={start}, length={length})"),
            Op::Cast(dtype) => write!(f, "({dtype})"),
            Op::Reshape(shape) => write!(f, "({})", List(shape)),
            Op::Transpose(order) => write!(f, "({})", List(order)),
            Op::Split { axis, sizes } => write!(f, "(axis={axis}, sizes={})", List(sizes)),
            Op::Concat { axis }
            | Op::Scatter { axis }
            | Op::Take { axis }
            | Op::AveragePairs { axis }
            | Op::RepeatTwice { axis }
            | Op::Softmax { axis } => {
                write!(f, "(axis={axis})")
            }
            Op::Nonzero { count } => write!(f, "(count={count})"),
            Op::ReflectPad { before, after } => write!(f, "(before={before}, after={after})"),
            Op::Reduce { kind, axis } => write!(f, "({}, axis={axis})", lowercase(kind)),
            Op::Conv { stride, padding } => write!(f, "(stride={stride}, padding={padding})"),
            Op::LayerNorm { axis, epsilon } => write!(f, "(axis={axis}, epsilon={epsilon:?})"),
            Op::Attention(Attention { heads, scale, mask, probabilities }) => {
                write!(f, "(heads={heads}, scale={scale:?}, mask={}", lowercase(mask))?;
                if !probabilities.is_empty() {
                    write!(f, ", probabilities={}", List(probabilities))?;
                }
                f.write_str(")")
            }
            Op::Cache(Cache { layer, part, heads, length }) => {
                write!(f, "({part}, layer={layer}, heads={heads}")?;
                length.iter().try_for_each(|length| write!(f, ", length={length}"))?;
                f.write_str(")")
            }
            Op::Dequantize(encoding) => write!(f, "({})", lowercase(encoding)),
            Op::Round { block: Some(block) } => write!(f, "(block={block})"),
            Op::Round { block: None }
            | Op::Gather
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::MatMul
            | Op::Einsum
            | Op::Linear
            | Op::Gelu => Ok(()),
        }
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (dtype, shape) = (self.dtype(), List(self.shape()));
        match &*self.expr {
            Expr::Leaf(source) => write!(f, "weight({:?}, {shape})", source.tensor),
            Expr::Literal(bits) => {
                write!(f, "literal({dtype}, {shape}, {})", List(bytemuck::cast_slice::<_, f32>(bits)))
            }
            Expr::Cast(inner) => write!(f, "cast({inner}, {dtype})"),
            Expr::Reshape(inner) => write!(f, "reshape({inner}, {shape})"),
            Expr::Rows(inner, start) => write!(f, "rows({inner}, {start}, {})", start + self.row_count()),
            Expr::Transpose(inner) => write!(f, "transpose({inner})"),
            Expr::Scale(inner, factors) => write!(f, "scale({inner}, {factors})"),
            Expr::MatVec(matrix, vector, None) => write!(f, "matvec({matrix}, {vector})"),
            Expr::MatVec(matrix, vector, Some(bias)) => write!(f, "matvec({matrix}, {vector}, {bias})"),
            Expr::Derived(derived) => write!(f, "quantize({}, {})", derived.weight, derived.name),
        }
    }
}
