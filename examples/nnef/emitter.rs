//! Writes `STEM.nnef/`: the graph as text, and a file for each constant. It takes f32 modules with static shapes.

use std::collections::HashMap;

use wgc::emit::{Contents, Emitter, Files, Unit};
use wgc::ir::{Binary, Call, Constant, DType, Error, Module, Node, Op, Reduction, Result, Unary, Value};

pub struct Nnef;

impl Emitter for Nnef {
    /// Only the simple ops. wgc expands attention, layer norm and the rest into them.
    fn takes(&self, _: &Module, node: &Node) -> bool {
        use Op::*;
        matches!(node.op, Constant(_) | Reshape(_) | Transpose(_) | Split { .. } | Concat { .. } | ReflectPad { .. })
            || matches!(node.op, Unary(_) | Binary(_) | Reduce { .. } | Softmax { .. } | MatMul | Conv { .. })
    }

    fn emit(&self, units: &[Unit], _: &[(String, String)], files: &mut Files) -> Result<()> {
        for unit in units {
            let (folder, names) = (format!("{}.nnef", unit.stem), HashMap::new());
            let graph = Writer { module: &unit.module, folder: &folder, files, names }.graph()?;
            files.add(&format!("{folder}/graph.nnef"), graph);
        }
        Ok(())
    }
}

struct Writer<'a> {
    module: &'a Module,
    folder: &'a str,
    files: &'a mut Files,
    names: HashMap<Value, String>,
}

impl Writer<'_> {
    fn graph(mut self) -> Result<String> {
        let (module, mut lines) = (self.module, Vec::new());
        for port in module.inputs() {
            self.names.insert(port.value, port.name.clone());
            lines.push(format!("{} = external<scalar>(shape = {:?});", port.name, self.shape(port.value)?));
        }
        for node in module.nodes() {
            node.results.iter().for_each(|&result| _ = self.names.insert(result, format!("t{}", self.names.len())));
            let results = node.results.iter().map(|result| self.names[result].clone()).collect::<Vec<_>>().join(", ");
            let results = if let Op::Split { .. } = node.op { format!("[{results}]") } else { results };
            lines.push(format!("{results} = {};", self.call(node)?));
        }
        lines.extend(module.outputs().iter().map(|port| format!("{} = copy({});", port.name, self.names[&port.value])));
        let [inputs, outputs] = [module.inputs(), module.outputs()]
            .map(|ports| ports.iter().map(|port| &*port.name).collect::<Vec<_>>().join(", "));
        let header = "version 1.0;\nextension KHR_enable_operator_expressions;\nextension tract_registry tract_core;";
        Ok(format!("{header}\n\ngraph network({inputs}) -> ({outputs})\n{{\n    {}\n}}\n", lines.join("\n    ")))
    }

    fn call(&mut self, node: &Node) -> Result<String> {
        let shape = self.shape(node.result())?;
        let operands = node.operands.iter().map(|operand| self.names[operand].as_str()).collect::<Vec<_>>().join(", ");
        // NNEF lines axes up from the first, where the IR broadcasts from the last.
        let widened = |operand: &Value| {
            let (name, own) = (&self.names[operand], self.module.type_of(*operand).rank());
            if own == shape.len() {
                name.clone()
            } else {
                format!("unsqueeze({name}, axes = {:?})", Vec::from_iter(0..shape.len() - own))
            }
        };
        if let (Op::Conv { stride, padding }, Call::Conv { x, weight, bias }) = (&node.op, node.call()) {
            let (x, weight, rank) = (&self.names[&x], &self.names[&weight], shape.len() - 2);
            let bias = bias.map_or("0.0".into(), |bias| format!("unsqueeze({}, axes = [0])", self.names[&bias]));
            let (strides, pads) = (on_last(rank, 1, *stride), on_last(rank, (0, 0), (*padding, *padding)));
            return Ok(format!(
                "conv({x}, {weight}, {bias}, stride = {strides:?}, padding = {pads:?}, border = 'constant')"
            ));
        }
        Ok(match &node.op {
            Op::Constant(constant) => {
                let name = &self.names[&node.result()];
                self.files.add(&format!("{}/{name}.dat", self.folder), tensor_file(constant));
                format!("variable<scalar>(label = '{name}', shape = {shape:?})")
            }
            Op::Reshape(_) => format!("reshape({operands}, shape = {shape:?})"),
            Op::Transpose(order) => format!("transpose({operands}, axes = {order:?})"),
            Op::Split { axis, sizes } => format!("split({operands}, axis = {axis}, ratios = {sizes:?})"),
            Op::Concat { axis } => format!("concat([{operands}], axis = {axis})"),
            Op::ReflectPad { before, after } => {
                format!(
                    "pad({operands}, padding = {:?}, border = 'reflect')",
                    on_last(shape.len(), (0, 0), (*before, *after))
                )
            }
            Op::Unary(Unary::Erf) => format!("tract_core_erf({operands})"),
            Op::Unary(Unary::Log | Unary::Sqrt) => format!("{}({operands})", node.op.name()),
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max | Binary::Min)
            | Op::MatMul => {
                format!("{}({})", node.op.name(), node.operands.iter().map(widened).collect::<Vec<_>>().join(", "))
            }
            Op::Reduce { kind: Reduction::Max, axis } => format!("max_reduce({operands}, axes = [{axis}])"),
            Op::Reduce { kind: Reduction::Mean, axis } => format!("mean_reduce({operands}, axes = [{axis}])"),
            Op::Softmax { axis } => format!("softmax({operands}, axes = [{axis}])"),
            other => return Err(Error::Unsupported(format!("this NNEF emitter does not write {other}"))),
        })
    }

    fn shape(&self, value: Value) -> Result<Vec<usize>> {
        let tensor = self.module.type_of(value);
        let shape = tensor.fixed_shape().filter(|_| tensor.dtype == DType::F32);
        shape.ok_or_else(|| Error::Unsupported(format!("this NNEF emitter writes static f32 tensors, not {tensor}")))
    }
}

/// A list that has `last` at its end and `others` before that.
fn on_last<T: Clone>(length: usize, others: T, last: T) -> Vec<T> {
    [vec![others; length - 1], vec![last]].concat()
}

/// A header of 128 bytes, then the data, which wgc reads only when it writes the file.
fn tensor_file(constant: &Constant) -> Contents {
    let mut extents = constant.shape().to_vec();
    extents.resize(8, 0);
    let fields =
        [constant.byte_len(), constant.shape().len()].into_iter().chain(extents).chain([constant.dtype().bits()]);
    let mut file = Contents::from(vec![0x4e, 0xef, 1, 0]);
    fields.for_each(|field| file.push_bytes(&(field as u32).to_le_bytes()));
    file.align(128);
    file.push_constant(constant);
    file
}
