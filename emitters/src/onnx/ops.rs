//! How each op is spelled in ONNX. Quantized weights have a file of their own.

use wgc_ir::{Binary, Call, Constant, DType, Dim, Node, Op, Reduction, Result, Role, Unary, Value};

use super::graph::{GraphWriter, element_type, float, int, ints, text};
use super::quantized::Coded;
use crate::{cannot_express, reshape};

impl GraphWriter<'_> {
    /// Writes a node and returns the names of its results, or none if its readers will write it.
    pub(super) fn translate(&mut self, node: &Node) -> Result<Vec<String>> {
        match (&node.op, node.call()) {
            (Op::Constant(_), _) => return Ok(Vec::new()),
            _ if Coded::of(self.module, node.result()).is_some() => return Ok(Vec::new()),
            (Op::Round { .. }, Call::Unary { x }) => return Ok(vec![self.name_of(x)?]),
            (_, Call::Linear { x, weight, bias }) if let Some(coded) = Coded::of(self.module, weight) => {
                return Ok(vec![self.coded_linear(x, &coded, bias)?]);
            }
            (_, Call::Gather { table, indices }) if let Some(coded) = Coded::of(self.module, table) => {
                return Ok(vec![self.coded_rows(table, &coded, indices)?]);
            }
            (_, Call::Linear { x, weight, bias }) => return Ok(vec![self.linear(node, x, weight, bias)?]),
            (_, Call::Dequantize { codes, floats, zero_points: Some(zero_points) }) => {
                return Ok(vec![self.dequantize(codes, floats, zero_points)?]);
            }
            _ => {}
        }
        let mut inputs = self.names_of(&node.operands)?;
        let result = self.module.type_of(node.result());
        let (op, attributes) = match node.op {
            Op::Range { ref start, ref length, dtype } => return Ok(vec![self.range(start, length, dtype)?]),
            Op::Scatter { axis } if let Call::Scatter { table, slice, position } = node.call() => {
                return Ok(vec![self.scatter(table, slice, position, axis)?]);
            }
            Op::Cast(dtype) => ("Cast", vec![int("to", element_type(dtype)? as usize)]),
            Op::Reshape(ref shape) if let Call::Unary { x } = node.call() => {
                inputs.push(self.target_shape(&self.module.type_of(x).shape, shape)?);
                ("Reshape", vec![])
            }
            Op::Transpose(ref order) => ("Transpose", vec![ints("perm", order)]),
            Op::Split { axis, ref sizes } => {
                inputs.push(self.integers(&[sizes.len()], sizes.iter().map(|&size| size as i64))?);
                ("Split", vec![int("axis", axis)])
            }
            Op::Concat { axis } => ("Concat", vec![int("axis", axis)]),
            Op::ReflectPad { before, after } => {
                let zeros = vec![0; result.rank() - 1];
                let pads = [&zeros[..], &[before as i64], &zeros, &[after as i64]].concat();
                inputs.push(self.integers(&[pads.len()], pads)?);
                ("Pad", vec![text("mode", "reflect")])
            }
            Op::Gather => ("Gather", vec![]),
            // ONNX Runtime copies a slice several times as fast as it gathers the same rows.
            Op::Take { axis } if node.role == Some(Role::Prefix) => {
                let bounds = [self.integers(&[1], [0])?, self.node("Shape", &inputs.split_off(1), [])];
                inputs.extend(bounds.into_iter().chain([self.integers(&[1], [axis as i64])?]));
                ("Slice", vec![])
            }
            Op::Take { axis } => ("Gather", vec![int("axis", axis)]),
            Op::Nonzero { .. } => {
                inputs = vec![self.node("NonZero", &inputs, []), self.integers(&[1], [-1])?];
                ("Reshape", vec![])
            }
            Op::Unary(Unary::Erf) => ("Erf", vec![]),
            Op::Unary(Unary::Log) => ("Log", vec![]),
            Op::Unary(Unary::Sqrt) => ("Sqrt", vec![]),
            Op::Binary(Binary::Add) => ("Add", vec![]),
            Op::Binary(Binary::Sub) => ("Sub", vec![]),
            Op::Binary(Binary::Mul) => ("Mul", vec![]),
            Op::Binary(Binary::Div) => ("Div", vec![]),
            Op::Binary(Binary::Max) => ("Max", vec![]),
            Op::Binary(Binary::Min) => ("Min", vec![]),
            Op::Binary(Binary::Equal) => ("Equal", vec![]),
            Op::Binary(Binary::LessEqual) => ("LessOrEqual", vec![]),
            Op::Select => ("Where", vec![]),
            Op::Reduce { kind: Reduction::Max, axis } => ("ReduceMax", vec![ints("axes", &[axis])]),
            Op::Reduce { kind: Reduction::Mean, axis } => ("ReduceMean", vec![ints("axes", &[axis])]),
            Op::Softmax { axis } => ("Softmax", vec![int("axis", axis)]),
            Op::MatMul => ("MatMul", vec![]),
            Op::Conv { stride, padding } if result.rank() == 3 => {
                ("Conv", vec![ints("strides", &[stride]), ints("pads", &[padding, padding])])
            }
            Op::Conv { stride, padding } => {
                ("Conv", vec![ints("strides", &[1, stride]), ints("pads", &[0, padding, 0, padding])])
            }
            Op::LayerNorm { axis, epsilon } => {
                if inputs.len() == 1 {
                    let width = result.shape[axis].offset();
                    inputs.push(self.initializer(&Constant::literal(result.dtype, &[width], vec![1.0; width])?)?);
                }
                ("LayerNormalization", vec![int("axis", axis), float("epsilon", epsilon)])
            }
            ref op => return Err(cannot_express("ONNX", op)),
        };
        Ok(self.add_node(op, &inputs, attributes, node.results.len()).output.clone())
    }

    pub(super) fn names_of(&mut self, values: &[Value]) -> Result<Vec<String>> {
        values.iter().map(|&value| self.name_of(value)).collect()
    }

    fn target_shape(&mut self, from: &[Dim], to: &[Dim]) -> Result<String> {
        match reshape::pattern(from, to) {
            Some(pattern) => self.integers(&[pattern.len()], pattern),
            None => self.lengths(to),
        }
    }

    pub(super) fn cast(&mut self, x: String, from: DType, to: DType) -> Result<String> {
        Ok(if from == to { x } else { self.node("Cast", &[x], [int("to", element_type(to)? as usize)]) })
    }

    /// `Gemm` reads the weight as it is stored, so nothing is transposed and a tied embedding is stored once.
    fn linear(&mut self, node: &Node, x: Value, weight: Value, bias: Option<Value>) -> Result<String> {
        let module = self.module;
        let (x, parameters) = (self.name_of(x)?, self.names_of(&Vec::from_iter([weight].into_iter().chain(bias)))?);
        let matrix = self.integers(&[2], [-1, module.type_of(weight).shape[1].offset() as i64])?;
        let inputs = [vec![self.node("Reshape", &[x, matrix], [])], parameters].concat();
        let product = self.node("Gemm", &inputs, [int("transB", 1)]);
        let shape = self.target_shape(&[], &module.type_of(node.result()).shape)?;
        Ok(self.node("Reshape", &[product, shape], []))
    }

    fn range(&mut self, start: &Dim, length: &Dim, dtype: DType) -> Result<String> {
        let mut inputs = Vec::new();
        for bound in [start.clone(), start.clone() + length, Dim::from(1)] {
            inputs.push(match bound.fixed() {
                Some(number) => self.integers(&[], [number as i64])?,
                None => {
                    let vector = [self.lengths(&[bound])?, self.integers(&[1], [0])?];
                    self.node("Squeeze", &vector, [])
                }
            });
        }
        let indices = self.node("Range", &inputs, []);
        self.cast(indices, DType::I64, dtype)
    }

    /// `ScatterND` wants the coordinates of each slice: constants for the axes before `axis`, then the position.
    fn scatter(&mut self, table: Value, slice: Value, position: Value, axis: usize) -> Result<String> {
        let shape = self.module.type_of(slice).fixed_shape();
        let leading = shape.ok_or_else(|| cannot_express("ONNX", "a scatter into a symbolic shape"))?[..=axis].to_vec();
        let coordinate =
            |index: usize, along: usize| index / leading[along + 1..].iter().product::<usize>() % leading[along];
        let corners = (0..leading.iter().product())
            .flat_map(|index| (0..=axis).map(move |along| coordinate(index, along) as i64));
        let corners = self.integers(&[&leading[..], &[axis + 1]].concat(), corners)?;
        let direction = self.integers(&[axis + 1], (0..=axis).map(|along| i64::from(along == axis)))?;
        let (table, slice, index) = (self.name_of(table)?, self.name_of(slice)?, self.name_of(position)?);
        let position = self.cast(index, self.module.type_of(position).dtype, DType::I64)?;
        let step = self.node("Mul", &[direction, position], []);
        let indices = self.node("Add", &[corners, step], []);
        Ok(self.node("ScatterND", &[table, indices, slice], []))
    }
}
