//! The messages of Core ML's `Model.proto`, `FeatureTypes.proto` and `MIL.proto`, with only the fields that are written.
//! A member of a `oneof` is an `Option`, which is written even when its body is empty.

use std::collections::BTreeMap;

use prost::{Enumeration, Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct Specification {
    #[prost(int32, tag = "1")]
    pub specification_version: i32,
    #[prost(message, required, tag = "2")]
    pub description: Description,
    #[prost(message, required, tag = "502")]
    pub program: Program,
}

#[derive(Clone, PartialEq, Message)]
pub struct Description {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<Feature>,
    #[prost(message, repeated, tag = "10")]
    pub outputs: Vec<Feature>,
    #[prost(message, required, tag = "100")]
    pub metadata: Metadata,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(btree_map = "string, string", tag = "100")]
    pub user_defined: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Feature {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub kind: FeatureType,
}

#[derive(Clone, PartialEq, Message)]
pub struct FeatureType {
    #[prost(message, required, tag = "5")]
    pub array: ArrayType,
}

#[derive(Clone, PartialEq, Message)]
pub struct ArrayType {
    #[prost(int64, repeated, tag = "1")]
    pub shape: Vec<i64>,
    #[prost(enumeration = "ArrayDataType", tag = "2")]
    pub data_type: i32,
}

/// The variants are spelled as `metadata.json` spells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ArrayDataType {
    Invalid = 0,
    Float16 = 65552,
    Float32 = 65568,
    Int32 = 131104,
}

#[derive(Clone, PartialEq, Message)]
pub struct Program {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(btree_map = "string, message", tag = "2")]
    pub functions: BTreeMap<String, Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<NamedType>,
    #[prost(string, tag = "2")]
    pub opset: String,
    #[prost(btree_map = "string, message", tag = "3")]
    pub blocks: BTreeMap<String, Block>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Block {
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    pub operations: Vec<Operation>,
}

/// The two maps are lists of their entries, sorted by key: the same bytes, at a fraction of a tree's memory.
#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, repeated, tag = "2")]
    pub inputs: Vec<Input>,
    #[prost(message, repeated, tag = "3")]
    pub outputs: Vec<NamedType>,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Input {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub argument: Argument,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: Value,
}

#[derive(Clone, PartialEq, Message)]
pub struct Argument {
    #[prost(message, repeated, tag = "1")]
    pub bindings: Vec<Binding>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Binding {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NamedType {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub kind: ValueType,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueType {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorType,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(enumeration = "DataType", tag = "1")]
    pub data_type: i32,
    #[prost(int64, tag = "2")]
    pub rank: i64,
    #[prost(message, repeated, tag = "3")]
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum DataType {
    Unused = 0,
    Bool = 1,
    String = 2,
    Fp16 = 10,
    Fp32 = 11,
    Int32 = 23,
    Uint8 = 31,
    Uint32 = 33,
}

impl DataType {
    /// The spelling in a program's text, and in the argument of `cast`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unused => "any",
            Self::Bool => "bool",
            Self::String => "string",
            Self::Fp16 => "fp16",
            Self::Fp32 => "fp32",
            Self::Int32 => "int32",
            Self::Uint8 => "uint8",
            Self::Uint32 => "uint32",
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    #[prost(message, required, tag = "1")]
    pub constant: ConstantDimension,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConstantDimension {
    #[prost(uint64, tag = "1")]
    pub size: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Value {
    #[prost(message, required, tag = "2")]
    pub kind: ValueType,
    #[prost(message, optional, tag = "3")]
    pub immediate: Option<Immediate>,
    #[prost(message, optional, tag = "5")]
    pub blob: Option<Blob>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Blob {
    #[prost(string, tag = "1")]
    pub file_name: String,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Immediate {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorValue,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorValue {
    #[prost(oneof = "Elements", tags = "1, 2, 3, 4, 7")]
    pub elements: Option<Elements>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Elements {
    #[prost(message, tag = "1")]
    Floats(Floats),
    #[prost(message, tag = "2")]
    Ints(Ints),
    #[prost(message, tag = "3")]
    Bools(Bools),
    #[prost(message, tag = "4")]
    Strings(Strings),
    /// For fp16 and for unsigned integers, little-endian.
    #[prost(message, tag = "7")]
    Bytes(Bytes),
}

#[derive(Clone, PartialEq, Message)]
pub struct Floats(#[prost(float, repeated, tag = "1")] pub Vec<f32>);

#[derive(Clone, PartialEq, Message)]
pub struct Ints(#[prost(int32, repeated, tag = "1")] pub Vec<i32>);

#[derive(Clone, PartialEq, Message)]
pub struct Bools(#[prost(bool, repeated, tag = "1")] pub Vec<bool>);

#[derive(Clone, PartialEq, Message)]
pub struct Strings(#[prost(string, repeated, tag = "1")] pub Vec<String>);

#[derive(Clone, PartialEq, Message)]
pub struct Bytes(#[prost(bytes = "vec", tag = "1")] pub Vec<u8>);

impl ValueType {
    pub fn new(data_type: DataType, shape: &[usize]) -> Self {
        let dimensions =
            shape.iter().map(|&size| Dimension { constant: ConstantDimension { size: size as u64 } }).collect();
        Self { tensor: TensorType { data_type: data_type.into(), rank: shape.len() as i64, dimensions } }
    }
}

impl Value {
    pub fn inline(data_type: DataType, shape: &[usize], elements: Elements) -> Self {
        let immediate = Some(Immediate { tensor: TensorValue { elements: Some(elements) } });
        Self { kind: ValueType::new(data_type, shape), immediate, blob: None }
    }

    pub fn text(text: &str) -> Self {
        Self::inline(DataType::String, &[], Elements::Strings(Strings(vec![text.into()])))
    }
}
