//! How each op is spelled in OpenVINO. Attention, caches and 8-bit activations have files of their own.

use wgc_ir::{Binary, Call, Constant, DType, Dim, Node, Op, Reduction, Result, Unary, Value};

use super::net::{Attributes, Net, Out, PortType};
use super::shared::shared_by_states;
use super::translator::Translator;
use crate::cannot_express;

impl Translator<'_> {
    pub(super) fn write(mut self) -> Result<Net> {
        let kept = shared_by_states(self.module);
        for node in self.module.nodes() {
            self.net.scope = node.scope.to_string();
            let mut results = match node.call() {
                _ if matches!(node.op, Op::Constant(_)) => Vec::new(),
                Call::Cache { how, rows, .. } => self.cache(how, rows, node.result()).map(|()| Vec::new())?,
                Call::Attention { how, query, key, value, mask } => self.attend(how, [query, key, value], mask)?,
                Call::Dequantize { codes, floats, zero_points } => vec![self.dequantize(codes, floats, zero_points)?],
                Call::Unary { x } if let Op::Round { block } = node.op => vec![self.round(x, block, node.result())?],
                Call::Linear { x, weight, bias } => vec![self.linear(node, x, weight, bias)?],
                _ => self.translate(node)?,
            };
            if kept.contains(&node.result()) {
                results[0] = self.keep(node.result(), results[0]);
            }
            self.values.extend(node.results.iter().copied().zip(results));
        }
        for port in self.module.outputs() {
            let out = self.out(port.value)?;
            self.net.result(&port.name, out);
        }
        Ok(self.net)
    }

    fn translate(&mut self, node: &Node) -> Result<Vec<Out>> {
        let mut inputs = node.operands.iter().map(|&operand| self.out(operand)).collect::<Result<Vec<_>>>()?;
        let result = self.module.type_of(node.result());
        let (port, net) = (PortType::from(result), &mut self.net);
        let call = node.call();
        let out = match node.op {
            Op::Range { ref start, ref length, .. } => {
                let (first, end) = (self.length(start)?, self.length(&(start.clone() + length))?);
                self.net.range(first, end, port)
            }
            Op::Cast(dtype) if let [x] = inputs[..] => net.convert(x, dtype),
            Op::Reshape(ref shape) if let (Call::Unary { x }, &[out]) = (call, &inputs[..]) => {
                self.reshape(out, &self.module.type_of(x).shape, shape)?
            }
            Op::Transpose(ref order) if let [x] = inputs[..] => self.transpose(x, order),
            Op::Split { axis, ref sizes } => {
                inputs.extend([net.index(axis), net.indices(sizes.iter().map(|&size| size as i64))]);
                let ports = node.results.iter().map(|&result| self.module.type_of(result).into()).collect();
                return Ok(net.add_all("VariadicSplit", &[], &inputs, ports));
            }
            Op::Concat { axis } => net.add("Concat", &[("axis", &axis)], &inputs, port),
            Op::ReflectPad { before, after } => {
                let on_last_axis =
                    |pad| (1..=result.rank()).map(move |axis| if axis == result.rank() { pad as i64 } else { 0 });
                inputs.extend([before, after].map(|pad| net.indices(on_last_axis(pad))));
                net.add("Pad", &[("pad_mode", &"reflect")], &inputs, port)
            }
            Op::Gather if let [table, indices] = inputs[..] => net.gather(table, indices, port),
            Op::Take { axis } => {
                // The plug-in needs a constant axis, and within what fills a state a shared constant is none.
                net.forget_constants();
                inputs.push(net.index(axis));
                net.forget_constants();
                net.add("Gather", &[("batch_dims", &0)], &inputs, port)
            }
            Op::Nonzero { .. } => {
                let by_axis = PortType { dims: vec![Some(1), None], ..port };
                let found = net.add("NonZero", &[("output_type", &"i64")], &inputs, by_axis);
                self.reshape(found, &[], &result.shape)?
            }
            Op::Unary(Unary::Erf) => net.add("Erf", &[], &inputs, port),
            Op::Unary(Unary::Log) => net.add("Log", &[], &inputs, port),
            Op::Unary(Unary::Sqrt) => net.add("Sqrt", &[], &inputs, port),
            Op::Binary(Binary::Add) => net.elementwise("Add", &inputs, port),
            Op::Binary(Binary::Sub) => net.elementwise("Subtract", &inputs, port),
            Op::Binary(Binary::Mul) => net.elementwise("Multiply", &inputs, port),
            Op::Binary(Binary::Div) => net.elementwise("Divide", &inputs, port),
            Op::Binary(Binary::Max) => net.elementwise("Maximum", &inputs, port),
            Op::Binary(Binary::Min) => net.elementwise("Minimum", &inputs, port),
            Op::Binary(Binary::Equal) => net.elementwise("Equal", &inputs, port),
            Op::Binary(Binary::LessEqual) => net.elementwise("LessEqual", &inputs, port),
            Op::Select => net.elementwise("Select", &inputs, port),
            Op::Reduce { kind: kind @ (Reduction::Max | Reduction::Mean), axis } => {
                inputs.push(net.indices([axis as i64]));
                let layer = if kind == Reduction::Max { "ReduceMax" } else { "ReduceMean" };
                net.add(layer, &[("keep_dims", &true)], &inputs, port)
            }
            Op::Softmax { axis } => net.add("SoftMax", &[("axis", &axis)], &inputs, port),
            Op::MatMul => net.add("MatMul", &[("transpose_a", &false), ("transpose_b", &false)], &inputs, port),
            Op::Gelu => net.add("Gelu", &[("approximation_mode", &"ERF")], &inputs, port),
            Op::Conv { stride, padding } if let (Call::Conv { bias, .. }, &[x, weight, ..]) = (call, &inputs[..]) => {
                let product = net.convolve([x, weight], stride, padding, port);
                self.apply_vectors(product, &["Add"], bias.as_slice(), 1)?
            }
            Op::LayerNorm { axis, epsilon } if let (Call::LayerNorm { affine, .. }, &[x, ..]) = (call, &inputs[..]) => {
                let inputs = [x, net.indices([axis as i64])];
                let data: Attributes =
                    &[("eps", &epsilon), ("normalize_variance", &true), ("eps_mode", &"INSIDE_SQRT")];
                let normed = net.add("MVN", data, &inputs, port);
                self.apply_vectors(normed, &["Multiply", "Add"], affine.as_slice().as_flattened(), axis)?
            }
            ref op => return Err(cannot_express("OpenVINO", op)),
        };
        Ok(vec![out])
    }

    fn linear(&mut self, node: &Node, x: Value, weight: Value, bias: Option<Value>) -> Result<Out> {
        let result = self.module.type_of(node.result());
        let product = match self.rounded.get(&x) {
            Some(&rounded) => self.integer_product(rounded, weight, result)?,
            None => {
                let (x, weight) = (self.out(x)?, self.out(weight)?);
                self.net.multiply_transposed(x, weight, result.into())
            }
        };
        self.apply_vectors(product, &["Add"], bias.as_slice(), result.rank() - 1)
    }

    /// Combines `x` with each vector in turn, along one axis.
    fn apply_vectors(&mut self, mut x: Out, kinds: &[&'static str], vectors: &[Value], axis: usize) -> Result<Out> {
        let port = self.net.type_of(x);
        for (kind, &vector) in kinds.iter().zip(vectors) {
            let declared = &self.module.type_of(vector).shape;
            let mut shape = vec![1; port.dims.len()];
            shape[axis] = declared[0].offset();
            let vector = match self.module.as_constant(vector) {
                Some(constant) => self.net.constant(&constant.reshape(&shape)?),
                None => {
                    let computed = self.out(vector)?;
                    self.reshape(computed, declared, &shape.into_iter().map(Dim::from).collect::<Vec<_>>())?
                }
            };
            x = self.net.elementwise(kind, &[x, vector], port.clone());
        }
        Ok(x)
    }

    /// The chain that plug-ins recognize as a compressed weight: convert, subtract, multiply, and reshape if grouped.
    fn dequantize(&mut self, codes: Value, scales: Value, zero_points: Option<Value>) -> Result<Out> {
        let module = self.module;
        let stored = |part| module.as_constant(part).expect("the verifier admits only constants");
        let (codes, scales) = (stored(codes), stored(scales));
        let runs = match *scales.shape() {
            [rows, groups] if codes.dtype() != DType::I8 || groups > 1 => vec![rows, groups, codes.row_len() / groups],
            _ => codes.shape().to_vec(),
        };
        let mut per_run = scales.shape().to_vec();
        per_run.resize(runs.len(), 1);
        let mut floats = |part: &Constant, shape: &[usize]| -> Result<Out> {
            let stored = self.net.constant(&part.reshape(shape)?);
            Ok(if part.dtype().is_float() { stored } else { self.net.convert(stored, scales.dtype()) })
        };
        let (mut x, factors) = (floats(codes, &runs)?, floats(scales, &per_run)?);
        if let Some(zero_points) = zero_points.map(|part| floats(stored(part), &per_run)).transpose()? {
            x = self.net.elementwise("Subtract", &[x, zero_points], self.net.type_of(x));
        }
        x = self.net.elementwise("Multiply", &[x, factors], self.net.type_of(x));
        if runs == codes.shape() { Ok(x) } else { self.reshape(x, &[], &codes.tensor_type().shape) }
    }
}
