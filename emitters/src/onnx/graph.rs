//! The bookkeeping of one ONNX graph: names, initializers, ports and run-time lengths.

use std::collections::HashMap;

use wgc_codecs::onnx::{self, Attribute, attribute_type, data_type};
use wgc_ir::{Constant, DType, Dim, Module, Port, Result, Value};

use super::MICROSOFT;
use super::weights::{Form, Weights};
use crate::cannot_express;
use crate::names::Names;
use crate::reshape::find_symbol;

pub(super) struct GraphWriter<'a> {
    pub(super) module: &'a Module,
    /// The scope of the node being written, which new names start with.
    pub(super) scope: &'a str,
    weights: &'a mut Weights,
    graph: onnx::Graph,
    names: Names,
    values: HashMap<Value, String>,
    initializers: HashMap<Constant, String>,
    shapes: HashMap<Vec<Dim>, String>,
    /// For each value whose rows have been rounded to 8 bits, their codes and their steps.
    pub(super) rounded: HashMap<Value, [String; 2]>,
}

impl<'a> GraphWriter<'a> {
    pub(super) fn new(module: &'a Module, weights: &'a mut Weights) -> Self {
        Self {
            module,
            scope: "",
            weights,
            graph: onnx::Graph { name: module.name().into(), ..Default::default() },
            names: Names::new(module),
            values: module.inputs().iter().map(|port| (port.value, port.name.clone())).collect(),
            initializers: HashMap::new(),
            shapes: HashMap::new(),
            rounded: HashMap::new(),
        }
    }

    pub(super) fn write(mut self) -> Result<onnx::Graph> {
        let module = self.module;
        for node in module.nodes() {
            self.scope = &node.scope;
            let results = self.translate(node)?;
            self.values.extend(node.results.iter().copied().zip(results));
        }
        let mut renamed = HashMap::new();
        for port in module.outputs() {
            let mut name = self.name_of(port.value)?;
            let is_computed = module.producer(port.value).is_some() && module.as_constant(port.value).is_none();
            if !is_computed || renamed.contains_key(&name) {
                name = self.node("Identity", &[name], []);
            }
            renamed.insert(name, &port.name);
        }
        for name in self.graph.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output)) {
            renamed.get(name).into_iter().for_each(|port| name.clone_from(port));
        }
        self.graph.input = module.inputs().iter().map(|port| describe(module, port)).collect::<Result<_>>()?;
        self.graph.output = module.outputs().iter().map(|port| describe(module, port)).collect::<Result<_>>()?;
        Ok(self.graph)
    }

    /// The name of a value. A constant becomes an initializer when it is first asked for.
    pub(super) fn name_of(&mut self, value: Value) -> Result<String> {
        match (self.values.get(&value), self.module.as_constant(value)) {
            (Some(name), _) => Ok(name.clone()),
            (None, Some(constant)) => self.initializer(constant),
            (None, None) => Err(cannot_express("ONNX", "signed codes outside a linear layer or a lookup")),
        }
    }

    /// Adds a node with one output, and returns that.
    pub(super) fn node(&mut self, op: &str, inputs: &[String], attributes: impl Into<Vec<Attribute>>) -> String {
        self.add_node(op, inputs, attributes.into(), 1).output[0].clone()
    }

    pub(super) fn add_node(
        &mut self,
        op: &str,
        inputs: &[String],
        attribute: Vec<Attribute>,
        outputs: usize,
    ) -> &mut onnx::Node {
        let output: Vec<_> = (0..outputs).map(|_| self.fresh_name(op)).collect();
        let (name, op_type, input) = (output[0].clone(), op.into(), inputs.to_vec());
        self.graph.node.push_mut(onnx::Node { name, op_type, input, output, attribute, ..Default::default() })
    }

    /// Adds one of ONNX Runtime's own ops.
    pub(super) fn microsoft(&mut self, op: &str, inputs: &[String], attributes: impl Into<Vec<Attribute>>) -> String {
        let node = self.add_node(op, inputs, attributes.into(), 1);
        node.domain = MICROSOFT.into();
        node.output[0].clone()
    }

    fn fresh_name(&mut self, kind: &str) -> String {
        self.names.fresh(format!("{}/{kind}", self.scope))
    }

    /// Weights go to the external file. Literals stay in the graph, where shape inference can read them.
    pub(super) fn initializer(&mut self, constant: &Constant) -> Result<String> {
        if let Some(name) = self.initializers.get(constant) {
            return Ok(name.clone());
        }
        let mut tensor = self.tensor(element_type(constant.dtype())?, constant.shape());
        if constant.origin().is_some() {
            self.weights.place(&mut tensor, constant, Form::Plain);
        } else {
            tensor.raw_data = constant.to_bytes()?.into();
        }
        self.initializers.insert(constant.clone(), tensor.name.clone());
        Ok(self.graph.initializer.push_mut(tensor).name.clone())
    }

    /// Codes, as unsigned bytes in this shape.
    pub(super) fn unsigned_initializer(&mut self, codes: &Constant, shape: &[usize]) -> String {
        let mut tensor = self.tensor(data_type::UINT8, shape);
        self.weights.place(&mut tensor, codes, if codes.dtype() == DType::U8 { Form::Plain } else { Form::Unsigned });
        self.graph.initializer.push_mut(tensor).name.clone()
    }

    fn tensor(&mut self, data_type: i32, shape: &[usize]) -> onnx::Tensor {
        let dims = shape.iter().map(|&length| length as i64).collect();
        onnx::Tensor { name: self.fresh_name("constant"), data_type, dims, ..Default::default() }
    }

    pub(super) fn integers(&mut self, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Result<String> {
        self.initializer(&Constant::literal(DType::I64, shape, values.into_iter().map(|value| value as f32))?)
    }

    /// A vector of lengths, read at run time from the shapes that define their symbols.
    pub(super) fn lengths(&mut self, dims: &[Dim]) -> Result<String> {
        if let Some(name) = self.shapes.get(dims) {
            return Ok(name.clone());
        }
        let name = match dims {
            [dim] if let Some(length) = dim.fixed() => self.integers(&[1], [length as i64])?,
            [dim] if let Some(symbol) = dim.as_symbol() => {
                let (input, axis) =
                    find_symbol(self.module, symbol).ok_or_else(|| cannot_express("ONNX", "a cache"))?;
                let input = self.name_of(input)?;
                self.node("Shape", &[input], [int("start", axis), int("end", axis + 1)])
            }
            [sum] => {
                let offset = self.lengths(&[sum.offset().into()])?;
                sum.symbols().try_fold(offset, |total, symbol| -> Result<_> {
                    let length = self.lengths(&[Dim::symbol(symbol)])?;
                    Ok(self.node("Add", &[total, length], []))
                })?
            }
            _ => {
                let each = dims.chunks(1).map(|dim| self.lengths(dim)).collect::<Result<Vec<_>>>()?;
                self.node("Concat", &each, [int("axis", 0)])
            }
        };
        self.shapes.insert(dims.to_vec(), name.clone());
        Ok(name)
    }
}

fn describe(module: &Module, port: &Port) -> Result<onnx::ValueInfo> {
    let declared = module.type_of(port.value);
    let dimension = |dim: &Dim| onnx::Dimension {
        dim_value: dim.fixed().map(|length| length as i64),
        dim_param: dim.fixed().is_none().then(|| dim.to_string()),
    };
    Ok(value_info(&port.name, element_type(declared.dtype)?, declared.shape.iter().map(dimension).collect()))
}

pub(super) fn value_info(name: &str, elem_type: i32, dim: Vec<onnx::Dimension>) -> onnx::ValueInfo {
    let tensor_type = Some(onnx::TensorType { elem_type, shape: Some(onnx::Shape { dim }) });
    onnx::ValueInfo { name: name.into(), r#type: Some(onnx::Type { tensor_type }) }
}

pub(super) fn element_type(dtype: DType) -> Result<i32> {
    Ok(match dtype {
        DType::F32 => data_type::FLOAT,
        DType::F16 => data_type::FLOAT16,
        DType::I64 => data_type::INT64,
        DType::I32 => data_type::INT32,
        DType::Bool => data_type::BOOL,
        DType::U8 => data_type::UINT8,
        DType::I8 => data_type::INT8,
        other => return Err(cannot_express("ONNX", format_args!("{other} tensors"))),
    })
}

pub(super) fn attribute(name: &str, r#type: i32) -> Attribute {
    Attribute { name: name.into(), r#type, ..Default::default() }
}

pub(super) fn int(name: &str, value: usize) -> Attribute {
    Attribute { i: Some(value as i64), ..attribute(name, attribute_type::INT) }
}

pub(super) fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { ints: values.iter().map(|&value| value as i64).collect(), ..attribute(name, attribute_type::INTS) }
}

pub(super) fn float(name: &str, value: f32) -> Attribute {
    Attribute { f: Some(value), ..attribute(name, attribute_type::FLOAT) }
}

pub(super) fn text(name: &str, value: &str) -> Attribute {
    Attribute { s: Some(value.into()), ..attribute(name, attribute_type::STRING) }
}
