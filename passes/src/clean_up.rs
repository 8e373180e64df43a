use std::collections::HashMap;

use wgc_ir::{Builder, Constant, DType, Module, Op, Result, Value};

use crate::{Note, Pass};

/// A transposed constant is held whole while it is written, so larger ones keep their op.
const MAX_TRANSPOSED_ELEMENTS: usize = 1 << 21;

/// Removes dead code, merges equal constants and equal nodes, and cancels casts, reshapes, transposes and splits.
pub struct CleanUp;

impl Pass for CleanUp {
    fn name(&self) -> &str {
        "clean-up"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let mut seen = Seen::default();
        module.rewrite(|builder, node, operands| seen.apply(builder, node.op.clone(), operands).map(Some))
    }
}

/// What has been built so far.
#[derive(Default)]
struct Seen {
    constants: HashMap<Constant, Value>,
    by_operands: HashMap<Vec<Value>, Vec<(Op, Vec<Value>)>>,
}

impl Seen {
    fn apply(&mut self, builder: &mut Builder, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        if let &[x] = operands
            && let Some(results) = self.simplify(builder, &op, x)?
        {
            return Ok(results);
        }
        if let (&Op::Concat { axis }, Some(split)) = (&op, operands.first().and_then(|&first| builder.producer(first)))
            && matches!(split.op, Op::Split { axis: cut, .. } if cut == axis)
            && split.results == operands
        {
            return Ok(split.operands.clone());
        }
        if let Op::Constant(constant) = op {
            return Ok(vec![self.constant(builder, constant)]);
        }
        let siblings = self.by_operands.entry(operands.to_vec()).or_default();
        if let Some((_, results)) = siblings.iter().find(|(other, _)| *other == op) {
            return Ok(results.clone());
        }
        let results = builder.apply_all(op.clone(), operands)?;
        siblings.push((op, results.clone()));
        Ok(results)
    }

    fn constant(&mut self, builder: &mut Builder, constant: Constant) -> Value {
        *self.constants.entry(constant).or_insert_with_key(|constant| builder.constant(constant.clone()))
    }

    /// Something cheaper than `op(x)`, if there is.
    fn simplify(&mut self, builder: &mut Builder, op: &Op, x: Value) -> Result<Option<Vec<Value>>> {
        let given = builder.type_of(x);
        let before = builder.producer(x).map(|node| (&node.op, node.operands.first().copied()));
        let (op, x) = match (op, before) {
            (Op::Cast(dtype), _) if *dtype == given.dtype => return Ok(Some(vec![x])),
            (Op::Reshape(shape), _) if *shape == given.shape => return Ok(Some(vec![x])),

            (Op::Cast(_), Some((Op::Cast(DType::F32), Some(exact)))) if builder.type_of(exact).dtype == DType::F16 => {
                (op.clone(), exact)
            }
            (Op::Reshape(_), Some((Op::Reshape(_), Some(source)))) => (op.clone(), source),
            (Op::Transpose(second), Some((Op::Transpose(first), Some(source)))) => {
                (Op::Transpose(second.iter().map(|&axis| first[axis]).collect()), source)
            }
            (Op::Transpose(order), _) if order.iter().filter(|&&axis| given.shape[axis] != 1).is_sorted() => {
                (Op::Reshape(order.iter().map(|&axis| given.shape[axis].clone()).collect()), x)
            }

            (_, Some((Op::Constant(constant), _))) => {
                let pieces = fold(op, constant)?;
                return Ok(pieces.map(|pieces| pieces.into_iter().map(|piece| self.constant(builder, piece)).collect()));
            }
            _ => return Ok(None),
        };
        self.apply(builder, op, &[x]).map(Some)
    }
}

/// The results of an op that only rearranges a constant. Casts stay: they are how weights are stored compressed.
fn fold(op: &Op, constant: &Constant) -> Result<Option<Vec<Constant>>> {
    Ok(Some(match op {
        Op::Reshape(shape) => vec![constant.reshape(&shape.iter().map(|dim| dim.offset()).collect::<Vec<_>>())?],
        Op::Transpose(order) if order.len() == 2 && constant.element_count() <= MAX_TRANSPOSED_ELEMENTS => {
            vec![constant.transpose()?]
        }
        Op::Split { axis: 0, sizes } if !sizes.contains(&0) => {
            let ranges = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end));
            ranges.map(|rows| constant.rows(rows)).collect::<Result<_>>()?
        }
        _ => return Ok(None),
    }))
}
