//! Where the bytes of weights go: to an external file, or into the model's own.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use wgc_codecs::onnx::{EXTERNAL, Entry, Graph, ModelProto, Node, Tensor, data_type};
use wgc_ir::{Constant, DType, Result};

use crate::{Contents, cannot_express};

/// A page, as ONNX advises, so that a runtime can map each weight.
const ALIGNMENT: u64 = 4096;
const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;
/// The code that stands for zero in an unsigned byte.
pub(super) const MIDDLE: f32 = 128.0;
/// The numbers of `ModelProto.graph`, `GraphProto.initializer` and `TensorProto.raw_data`.
const GRAPH: u32 = 7;
const INITIALIZER: u32 = 5;
const RAW_DATA: u32 = 9;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Plain,
    /// Signed codes as ONNX Runtime's kernels read them: unsigned, around the middle of their range.
    Unsigned,
}

impl Form {
    fn append(self, constant: &Constant, contents: &mut Contents) -> u64 {
        let encode: fn(&[f32], &mut [u8]) = match (self, constant.dtype()) {
            (Self::Plain, _) => return contents.push_constant(constant),
            (_, DType::I4) => |codes, bytes| {
                let pairs = bytes.iter_mut().zip(codes.as_chunks().0);
                pairs.for_each(|(byte, [low, high])| *byte = (low + 8.0 + (high + 8.0) * 16.0) as u8);
            },
            _ => |codes, bytes| bytes.iter_mut().zip(codes).for_each(|(byte, code)| *byte = (code + MIDDLE) as u8),
        };
        contents.push_encoded(constant, constant.byte_len() / constant.row_count(), encode)
    }
}

/// The external data of one or more graphs.
pub(super) struct Weights {
    location: String,
    pub(super) contents: Contents,
    offsets: HashMap<(Constant, Form), u64>,
}

impl Weights {
    /// `file` lies beside the models.
    pub(super) fn new(file: &str) -> Self {
        let location = file.rsplit('/').next().unwrap_or(file).into();
        Self { location, contents: Contents::default(), offsets: HashMap::new() }
    }

    /// Points `tensor` at a constant's bytes, which are stored once.
    pub(super) fn place(&mut self, tensor: &mut Tensor, constant: &Constant, form: Form) {
        let offset = *self.offsets.entry((constant.storage().clone(), form)).or_insert_with(|| {
            self.contents.align(ALIGNMENT);
            form.append(constant, &mut self.contents)
        });
        // MIGraphX reads these by position, not by key.
        let entries = [
            ("location", self.location.clone()),
            ("offset", offset.to_string()),
            ("length", constant.byte_len().to_string()),
        ];
        tensor.external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
        tensor.data_location = EXTERNAL;
    }

    /// A model's file with its weights inside. Each is stored once, in the outermost graph, where all branches see it.
    pub(super) fn embed(&self, mut model: ModelProto) -> Result<Contents> {
        let (mut graph, mut hoisted) = (model.graph.take().unwrap_or_default(), Hoisted::default());
        hoisted.take_from(&mut graph);
        graph.node.splice(..0, hoisted.reshapes.into_values());
        graph.initializer.extend(hoisted.shapes);

        let sources: HashMap<u64, &(Constant, Form)> =
            self.offsets.iter().map(|(source, &offset)| (offset, source)).collect();
        let (graph, mut weights) = (graph.encode_to_vec(), Vec::new());
        for (offset, tensor) in hoisted.tensors {
            let (constant, form) = sources[&offset];
            let start = [tensor.encode_to_vec(), field(RAW_DATA, constant.byte_len())].concat();
            weights.push(([field(INITIALIZER, start.len() + constant.byte_len()), start].concat(), constant, form));
        }
        let size =
            graph.len() + weights.iter().map(|(start, constant, _)| start.len() + constant.byte_len()).sum::<usize>();
        let mut file = Contents::from([model.encode_to_vec(), field(GRAPH, size), graph].concat());
        for (start, constant, form) in weights {
            file.push_bytes(&start);
            form.append(constant, &mut file);
        }
        if file.len() > MAX_MESSAGE_BYTES { Err(cannot_express("one ONNX file", "more than 2 GB")) } else { Ok(file) }
    }
}

/// What comes before the bytes of a field.
fn field(number: u32, len: usize) -> Vec<u8> {
    let mut start = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut start);
    encode_varint(len as u64, &mut start);
    start
}

/// The weights of a graph and of its branches, by their offsets.
#[derive(Default)]
struct Hoisted {
    tensors: BTreeMap<u64, Tensor>,
    /// By name, what gives a weight in a second shape.
    reshapes: BTreeMap<String, Node>,
    shapes: Vec<Tensor>,
}

impl Hoisted {
    fn take_from(&mut self, graph: &mut Graph) {
        let external = graph.initializer.extract_if(.., |tensor| tensor.data_location == EXTERNAL);
        let renamed: HashMap<String, String> = external.map(|tensor| (tensor.name.clone(), self.add(tensor))).collect();
        for node in &mut graph.node {
            node.input
                .iter_mut()
                .for_each(|input| renamed.get(input).into_iter().for_each(|name| input.clone_from(name)));
            node.attribute
                .iter_mut()
                .filter_map(|each| each.g.as_deref_mut())
                .for_each(|branch| self.take_from(branch));
        }
    }

    fn add(&mut self, Tensor { name, dims, data_type, external_data, .. }: Tensor) -> String {
        let offset = external_data[1].value.parse().expect("wgc wrote the offset");
        let first = Tensor { name: format!("{name}@{offset}"), dims: dims.clone(), data_type, ..Tensor::default() };
        let stored = self.tensors.entry(offset).or_insert(first);
        if stored.dims == dims {
            return stored.name.clone();
        }
        let name = format!("{}{dims:?}", stored.name);
        self.reshapes.entry(name.clone()).or_insert_with(|| {
            let shape = Tensor {
                name: format!("{name}/shape"),
                dims: vec![dims.len() as i64],
                data_type: data_type::INT64,
                int64_data: dims,
                ..Tensor::default()
            };
            let input = vec![stored.name.clone(), self.shapes.push_mut(shape).name.clone()];
            Node { name: name.clone(), op_type: "Reshape".into(), input, output: vec![name.clone()], ..Node::default() }
        });
        name
    }
}
