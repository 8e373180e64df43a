//! The bookkeeping of one MIL program: names, constants, the weight file and the model's description.

use std::collections::HashMap;

use wgc_ir::{Constant, DType, Module, Op, Port, Result, TensorType, Value};

use super::mil::{self, ArrayDataType, DataType, Elements};
use crate::names::Names;
use crate::{Contents, cannot_express};

const MAX_RANK: usize = 5;
/// The header of the weight file, and the record before each blob, have this size and alignment.
const RECORD: u64 = 64;
/// Literals with fewer elements stay in the program, as they do with coremltools.
const MIN_BLOB_ELEMENTS: usize = 10;
const RESERVED_WORDS: &str = "any bool dict false func list program state string tensor true tuple \
                              bf16 fp16 fp32 fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64";

/// What an operation's parameter is bound to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Argument {
    Values(Vec<Value>),
    Tensor(Constant),
    Int(usize),
    Ints(Vec<usize>),
    Bool(bool),
    Text(&'static str),
}

pub(super) struct ProgramWriter<'m> {
    pub(super) module: &'m Module,
    /// Whether the program needs iOS 16, which brought f16 ports and compressed weights.
    pub(super) needs_ios16: bool,
    scope: String,
    names: Names,
    values: HashMap<Value, String>,
    constants: HashMap<Argument, String>,
    operations: Vec<mil::Operation>,
    /// The blobs, in order, and where each one's record will lie.
    blobs: Vec<Constant>,
    records: HashMap<Constant, u64>,
    next_record: u64,
}

impl<'m> ProgramWriter<'m> {
    pub(super) fn new(module: &'m Module) -> Self {
        let ports = || module.inputs().iter().chain(module.outputs());
        let needs_ios16 = ports().any(|port| module.type_of(port.value).dtype == DType::F16)
            || module.nodes().iter().any(|node| matches!(node.op, Op::Dequantize(_)));
        // An output is named after its port unless it is stored, or has a name already.
        let values = ports()
            .rev()
            .filter(|port| !is_stored(module, port.value))
            .map(|port| (port.value, port.name.clone()))
            .collect();
        let (scope, constants, operations, blobs, records) = Default::default();
        Self {
            module,
            needs_ios16,
            scope,
            names: Names::new(module),
            values,
            constants,
            operations,
            blobs,
            records,
            next_record: RECORD,
        }
    }

    pub(super) fn write(mut self, metadata: &[(String, String)]) -> Result<(mil::Specification, Contents)> {
        let module = self.module;
        let features =
            |ports: &[Port]| ports.iter().map(|port| feature(port, module.type_of(port.value))).collect::<Result<_>>();
        let metadata = mil::Metadata { user_defined: metadata.iter().cloned().collect() };
        let description =
            mil::Description { inputs: features(module.inputs())?, outputs: features(module.outputs())?, metadata };
        let inputs = module
            .inputs()
            .iter()
            .map(|port| named_type(port.name.clone(), module.type_of(port.value)))
            .collect::<Result<_>>()?;

        for node in module.nodes() {
            self.scope = node.scope.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
            self.translate(node)?;
        }
        for port in module.outputs() {
            if self.values.get(&port.value) != Some(&port.name) {
                let inputs = vec![self.bind("x", Argument::Values(vec![port.value]))?];
                self.push(
                    "identity",
                    inputs,
                    Vec::new(),
                    vec![named_type(port.name.clone(), module.type_of(port.value))?],
                );
            }
        }

        let (specification_version, opset) = if self.needs_ios16 { (7, "CoreML6") } else { (6, "CoreML5") };
        let weights = self.weight_file();
        let block = mil::Block {
            outputs: module.outputs().iter().map(|port| port.name.clone()).collect(),
            operations: self.operations,
        };
        let function = mil::Function { inputs, opset: opset.into(), blocks: [(opset.into(), block)].into() };
        let program = mil::Program { version: 1, functions: [("main".into(), function)].into() };
        Ok((mil::Specification { specification_version, description, program }, weights))
    }

    /// Adds an operation that defines `results`.
    pub(super) fn operation(
        &mut self,
        kind: &str,
        arguments: Vec<(&str, Argument)>,
        attributes: Vec<(&str, mil::Value)>,
        results: &[Value],
    ) -> Result<()> {
        let inputs = arguments.into_iter().map(|(key, argument)| self.bind(key, argument)).collect::<Result<_>>()?;
        let mut outputs = Vec::new();
        for &result in results {
            let name = self.values.get(&result).cloned().unwrap_or_else(|| self.fresh_name(kind));
            self.values.insert(result, name.clone());
            outputs.push(named_type(name, self.module.type_of(result))?);
        }
        self.push(kind, inputs, attributes, outputs);
        Ok(())
    }

    fn push(
        &mut self,
        kind: &str,
        mut inputs: Vec<mil::Input>,
        mut attributes: Vec<(&str, mil::Value)>,
        outputs: Vec<mil::NamedType>,
    ) {
        attributes.push(("name", mil::Value::text(&outputs[0].name)));
        attributes.sort_by_key(|(key, _)| *key);
        inputs.sort_by(|a, b| a.key.cmp(&b.key));
        let attributes = attributes.into_iter().map(|(key, value)| mil::Attribute { key: key.into(), value }).collect();
        self.operations.push(mil::Operation { kind: kind.into(), inputs, outputs, attributes });
    }

    fn fresh_name(&mut self, kind: &str) -> String {
        let lead = if self.scope.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "main" };
        self.names.fresh(format!("{lead}{}_{kind}", self.scope))
    }

    fn bind(&mut self, key: &str, argument: Argument) -> Result<mil::Input> {
        let names = match argument {
            Argument::Values(values) => {
                let name = |value| match self.module.as_constant(value) {
                    Some(constant) => self.constant(key, Argument::Tensor(constant.clone())),
                    None => Ok(self.values[&value].clone()),
                };
                values.into_iter().map(name).collect::<Result<_>>()?
            }
            literal => vec![self.constant(key, literal)?],
        };
        let bindings = names.into_iter().map(|name| mil::Binding { name }).collect();
        Ok(mil::Input { key: key.into(), argument: mil::Argument { bindings } })
    }

    /// The name of a `const` operation, which is added when its value is first needed.
    fn constant(&mut self, key: &str, argument: Argument) -> Result<String> {
        if let Some(name) = self.constants.get(&argument) {
            return Ok(name.clone());
        }
        let (name, value) = (self.fresh_name(key), self.literal(&argument)?);
        let output = mil::NamedType { name: name.clone(), kind: value.kind.clone() };
        self.push("const", Vec::new(), vec![("val", value)], vec![output]);
        self.constants.insert(argument, name.clone());
        Ok(name)
    }

    pub(super) fn literal(&mut self, argument: &Argument) -> Result<mil::Value> {
        let ints = |values: &[usize]| Elements::Ints(mil::Ints(values.iter().map(|&value| value as i32).collect()));
        Ok(match argument {
            Argument::Int(value) => mil::Value::inline(DataType::Int32, &[], ints(&[*value])),
            Argument::Ints(values) => mil::Value::inline(DataType::Int32, &[values.len()], ints(values)),
            Argument::Bool(value) => mil::Value::inline(DataType::Bool, &[], Elements::Bools(mil::Bools(vec![*value]))),
            Argument::Text(text) => mil::Value::text(text),
            Argument::Tensor(constant) => self.tensor(constant)?,
            Argument::Values(values) => match values[..] {
                [value] if let Some(constant) = self.module.as_constant(value) => self.tensor(constant)?,
                _ => return Err(cannot_express("Core ML", "a computed attribute")),
            },
        })
    }

    /// Codes of less than a byte become the vector of their packed bytes.
    fn tensor(&mut self, constant: &Constant) -> Result<mil::Value> {
        let (data_type, shape) = match constant.dtype() {
            DType::U2 | DType::U4 | DType::U6 => (DataType::Uint8, vec![constant.byte_len()]),
            dtype => (data_type(dtype)?, constant.shape().to_vec()),
        };
        let is_large = constant.origin().is_some() || constant.element_count() >= MIN_BLOB_ELEMENTS;
        let elements = match data_type {
            DataType::Int32 => {
                Elements::Ints(mil::Ints(constant.to_vec()?.iter().map(|&value| value as i32).collect()))
            }
            DataType::Bool => {
                Elements::Bools(mil::Bools(constant.to_vec()?.iter().map(|&value| value != 0.0).collect()))
            }
            _ if is_large => {
                let blob =
                    mil::Blob { file_name: "@model_path/weights/weight.bin".into(), offset: self.record(constant) };
                return Ok(mil::Value {
                    kind: mil::ValueType::new(data_type, &shape),
                    immediate: None,
                    blob: Some(blob),
                });
            }
            DataType::Fp32 => Elements::Floats(mil::Floats(constant.to_vec()?)),
            _ => Elements::Bytes(mil::Bytes(constant.to_bytes()?)),
        };
        Ok(mil::Value::inline(data_type, &shape, elements))
    }

    fn record(&mut self, constant: &Constant) -> u64 {
        *self.records.entry(constant.storage().clone()).or_insert_with(|| {
            self.blobs.push(constant.clone());
            let following = self.next_record + RECORD + (constant.byte_len() as u64).next_multiple_of(RECORD);
            std::mem::replace(&mut self.next_record, following)
        })
    }

    fn weight_file(&self) -> Contents {
        const FORMAT_VERSION: u32 = 2;
        const SENTINEL: u32 = 0xDEAD_BEEF;
        let mut file = Contents::default();
        file.push_bytes(bytemuck::cast_slice(&[self.blobs.len() as u32, FORMAT_VERSION]));
        file.align(RECORD);
        for blob in &self.blobs {
            let element_code = match blob.dtype() {
                DType::F16 => 1,
                DType::F32 => 2,
                _ => 3,
            };
            file.align(RECORD);
            let data_offset = file.len() + RECORD;
            file.push_bytes(bytemuck::cast_slice(&[SENTINEL, element_code]));
            file.push_bytes(bytemuck::cast_slice(&[blob.byte_len() as u64, data_offset]));
            file.align(RECORD);
            file.push_constant(blob);
        }
        file
    }
}

/// Whether a value is a weight, compressed or not.
pub(super) fn is_stored(module: &Module, value: Value) -> bool {
    module.producer(value).is_some_and(|node| matches!(node.op, Op::Constant(_) | Op::Dequantize(_)))
}

pub(super) fn data_type(dtype: DType) -> Result<DataType> {
    Ok(match dtype {
        DType::F32 => DataType::Fp32,
        DType::F16 => DataType::Fp16,
        DType::I32 => DataType::Int32,
        DType::Bool => DataType::Bool,
        DType::U8 => DataType::Uint8,
        other => return Err(cannot_express("Core ML", format_args!("{other} tensors"))),
    })
}

pub(super) fn fixed_shape(tensor: &TensorType) -> Result<Vec<usize>> {
    let shape = tensor.fixed_shape().filter(|shape| shape.len() <= MAX_RANK);
    shape.ok_or_else(|| cannot_express("Core ML", format_args!("a tensor of type {tensor}")))
}

fn named_type(name: String, tensor: &TensorType) -> Result<mil::NamedType> {
    Ok(mil::NamedType { name, kind: mil::ValueType::new(data_type(tensor.dtype)?, &fixed_shape(tensor)?) })
}

fn feature(port: &Port, tensor: &TensorType) -> Result<mil::Feature> {
    let name = port.name.clone();
    let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED_WORDS.split_whitespace().any(|word| word == name);
    let data_type = match tensor.dtype {
        _ if !is_identifier => return Err(cannot_express("Core ML", format_args!("a port named {name:?}"))),
        DType::F16 if tensor.rank() > 0 => ArrayDataType::Float16,
        DType::F32 if tensor.rank() > 0 => ArrayDataType::Float32,
        DType::I32 if tensor.rank() > 0 => ArrayDataType::Int32,
        _ => return Err(cannot_express("Core ML", format_args!("a port of type {tensor}"))),
    };
    let shape = fixed_shape(tensor)?.into_iter().map(|length| length as i64).collect();
    Ok(mil::Feature { name, kind: mil::FeatureType { array: mil::ArrayType { shape, data_type: data_type.into() } } })
}
