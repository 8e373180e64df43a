//! How each op is spelled in OpenVINO. Attention and caches have a file of their own.

use std::collections::HashMap;

use wgc_ir::{Binary, Constant, DType, Dim, Module, Node, Op, Reduction, Result, Unary, Value, shape};

use super::attention::AttentionState;
use super::net::{Attributes, Net, Out, PortType};
use crate::names::Names;
use crate::{cannot_express, reshape};

pub(super) struct Translator<'m> {
    pub(super) module: &'m Module,
    pub(super) net: Net,
    pub(super) attention: AttentionState,
    values: HashMap<Value, Out>,
    /// Each symbol's length, as a scalar.
    pub(super) symbols: HashMap<String, Out>,
}

impl<'m> Translator<'m> {
    pub(super) fn new(module: &'m Module) -> Self {
        let mut net = Net::new(Names::new(module));
        let inputs = module.inputs().iter();
        let values =
            inputs.map(|port| (port.value, net.parameter(&port.name, module.type_of(port.value).into()))).collect();
        Self { module, net, attention: AttentionState::default(), values, symbols: HashMap::new() }
    }

    pub(super) fn write(mut self) -> Result<Net> {
        for node in self.module.nodes() {
            self.net.scope = node.scope.to_string();
            let results = match &node.op {
                Op::Constant(_) => Vec::new(),
                Op::Cache(cache) => self.cache(node, cache).map(|()| Vec::new())?,
                Op::Attention(how) => vec![self.attend(node, how)?],
                Op::Dequantize(_) => vec![self.dequantize(node)?],
                _ => self.translate(node)?,
            };
            self.values.extend(node.results.iter().copied().zip(results));
        }
        for port in self.module.outputs() {
            let out = self.out(port.value)?;
            self.net.result(&port.name, out);
        }
        Ok(self.net)
    }

    /// The port that holds a value. Constants and caches are given one when they are first asked for.
    pub(super) fn out(&mut self, value: Value) -> Result<Out> {
        match (self.values.get(&value), self.module.as_constant(value)) {
            (Some(&out), _) => Ok(out),
            (None, Some(constant)) => Ok(self.net.constant(constant)),
            (None, None) => self.cached_rows(value),
        }
    }

    fn translate(&mut self, node: &Node) -> Result<Vec<Out>> {
        let mut inputs = node.operands.iter().map(|&operand| self.out(operand)).collect::<Result<Vec<_>>>()?;
        let result = self.module.type_of(node.results[0]);
        let (port, net) = (PortType::from(result), &mut self.net);
        let out = match node.op {
            Op::Range { ref start, ref length, .. } => {
                let (first, end) = (self.length(start)?, self.length(&(start.clone() + length))?);
                self.net.range(first, end, port)
            }
            Op::Cast(dtype) => net.convert(inputs[0], dtype),
            Op::Reshape(ref shape) => self.reshape(inputs[0], &self.module.type_of(node.operands[0]).shape, shape)?,
            Op::Transpose(ref order) => self.transpose(inputs[0], order),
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
            Op::Gather => net.gather(inputs[0], inputs[1], port),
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
            Op::Linear => {
                let product = net.add("MatMul", &[("transpose_a", &false), ("transpose_b", &true)], &inputs[..2], port);
                self.apply_vectors(product, &["Add"], &node.operands[2..], result.rank() - 1)?
            }
            Op::Conv { stride, padding } => {
                let list = |unit: usize, last: usize| {
                    if result.rank() == 4 { format!("{unit},{last}") } else { last.to_string() }
                };
                let (strides, dilations, pads) = (list(1, stride), list(1, 1), list(0, padding));
                let data: Attributes = &[
                    ("strides", &strides),
                    ("dilations", &dilations),
                    ("pads_begin", &pads),
                    ("pads_end", &pads),
                    ("auto_pad", &"explicit"),
                ];
                let product = net.add("Convolution", data, &inputs[..2], port);
                self.apply_vectors(product, &["Add"], &node.operands[2..], 1)?
            }
            Op::LayerNorm { axis, epsilon } => {
                let inputs = [inputs[0], net.indices([axis as i64])];
                let data: Attributes =
                    &[("eps", &epsilon), ("normalize_variance", &true), ("eps_mode", &"INSIDE_SQRT")];
                let normed = net.add("MVN", data, &inputs, port);
                self.apply_vectors(normed, &["Multiply", "Add"], &node.operands[1..], axis)?
            }
            ref op => return Err(cannot_express("OpenVINO", op)),
        };
        Ok(vec![out])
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
    fn dequantize(&mut self, node: &Node) -> Result<Out> {
        let parts: Vec<&Constant> = node.operands.iter().filter_map(|&part| self.module.as_constant(part)).collect();
        let (codes, scales) = (parts[0], parts[1]);
        let runs = match *scales.shape() {
            [rows, groups] => vec![rows, groups, codes.row_len() / groups],
            _ => codes.shape().to_vec(),
        };
        let mut per_run = scales.shape().to_vec();
        per_run.resize(runs.len(), 1);
        let mut floats = |part: &Constant, shape: &[usize]| -> Result<Out> {
            let stored = self.net.constant(&part.reshape(shape)?);
            Ok(if part.dtype().is_float() { stored } else { self.net.convert(stored, scales.dtype()) })
        };
        let (mut x, factors) = (floats(codes, &runs)?, floats(scales, &per_run)?);
        if let Some(zero_points) = parts.get(2).map(|part| floats(part, &per_run)).transpose()? {
            x = self.net.elementwise("Subtract", &[x, zero_points], self.net.type_of(x));
        }
        x = self.net.elementwise("Multiply", &[x, factors], self.net.type_of(x));
        if runs == codes.shape() { Ok(x) } else { self.reshape(x, &[], &codes.tensor_type().shape) }
    }

    pub(super) fn reshape(&mut self, x: Out, from: &[Dim], to: &[Dim]) -> Result<Out> {
        let target = match reshape::pattern(from, to) {
            Some(pattern) => self.net.indices(pattern),
            None => self.lengths(to)?,
        };
        let port = PortType { dims: to.iter().map(Dim::fixed).collect(), ..self.net.type_of(x) };
        Ok(self.net.add("Reshape", &[("special_zero", &true)], &[x, target], port))
    }

    pub(super) fn transpose(&mut self, x: Out, order: &[usize]) -> Out {
        let from = self.net.type_of(x);
        let port = PortType { dims: order.iter().map(|&axis| from.dims[axis]).collect(), ..from };
        let order = self.net.indices(order.iter().map(|&axis| axis as i64));
        self.net.add("Transpose", &[], &[x, order], port)
    }

    pub(super) fn unsqueeze(&mut self, x: Out, axis: usize) -> Out {
        let mut port = self.net.type_of(x);
        port.dims.insert(axis, Some(1));
        let axis = self.net.index(axis);
        self.net.add("Unsqueeze", &[], &[x, axis], port)
    }

    /// A length, as a scalar that is computed at run time.
    pub(super) fn length(&mut self, dim: &Dim) -> Result<Out> {
        let mut terms = dim.symbols().map(|symbol| self.symbol(symbol)).collect::<Result<Vec<_>>>()?;
        if terms.is_empty() || dim.offset() > 0 {
            terms.push(self.net.index(dim.offset()));
        }
        Ok(terms[1..]
            .iter()
            .fold(terms[0], |sum, &term| self.net.elementwise("Add", &[sum, term], self.net.type_of(sum))))
    }

    /// A shape, as a vector that is computed at run time.
    pub(super) fn lengths(&mut self, dims: &[Dim]) -> Result<Out> {
        let mut each = Vec::new();
        for dim in dims {
            each.push(match dim.fixed() {
                Some(length) => self.net.indices([length as i64]),
                None => self.length(dim).map(|scalar| self.unsqueeze(scalar, 0))?,
            });
        }
        Ok(self.net.add("Concat", &[("axis", &0)], &each, PortType::new(DType::I64, &shape![dims.len()])))
    }

    fn symbol(&mut self, name: &str) -> Result<Out> {
        if let Some(&length) = self.symbols.get(name) {
            return Ok(length);
        }
        let early = || cannot_express("OpenVINO", format_args!("a use of {name} before the cache that defines it"));
        let (input, axis) = reshape::find_symbol(self.module, name).ok_or_else(early)?;
        let (input, axis) = (self.out(input)?, self.net.index(axis));
        let length = self.net.axis_length(input, axis);
        self.symbols.insert(name.into(), length);
        Ok(length)
    }
}
