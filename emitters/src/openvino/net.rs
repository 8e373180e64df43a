//! Layers, edges and constants, and the XML that they become. It knows no op.

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

use quick_xml::escape::escape;
use wgc_ir::{Constant, DType, Dim, TensorType};

use crate::names::Names;
use crate::{Contents, Files};

const ALIGNMENT: u64 = 64;

/// The type of a port. OpenVINO infers types afresh, but viewers show these.
#[derive(Clone)]
pub(super) struct PortType {
    /// `None` is a string.
    pub(super) dtype: Option<DType>,
    /// `None` is a length known only at run time.
    pub(super) dims: Vec<Option<usize>>,
}

impl PortType {
    pub(super) fn new(dtype: DType, dims: &[Dim]) -> Self {
        Self { dtype: Some(dtype), dims: dims.iter().map(Dim::fixed).collect() }
    }

    pub(super) fn dynamic(dtype: Option<DType>, rank: usize) -> Self {
        Self { dtype, dims: vec![None; rank] }
    }

    pub(super) fn element_type(&self) -> String {
        match self.dtype {
            None => "string".into(),
            Some(DType::Bool) => "boolean".into(),
            Some(dtype) => dtype.to_string(),
        }
    }

    pub(super) fn shape(&self) -> String {
        self.dims.iter().map(|dim| dim.map_or("?".into(), |length| length.to_string())).collect::<Vec<_>>().join(",")
    }

    fn precision(&self) -> String {
        self.element_type().replace('f', "fp").replace("boolean", "bool").to_uppercase()
    }
}

impl From<&TensorType> for PortType {
    fn from(tensor: &TensorType) -> Self {
        Self::new(tensor.dtype, &tensor.shape)
    }
}

/// One output of one layer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Out {
    layer: usize,
    index: usize,
}

pub(super) type Attributes<'a> = &'a [(&'static str, &'a dyn Display)];

struct XmlLayer {
    name: String,
    kind: &'static str,
    data: String,
    is_decompression: bool,
    inputs: Vec<Out>,
    outputs: Vec<(PortType, Vec<String>)>,
}

pub(super) struct Net {
    /// What the names of new layers start with.
    pub(super) scope: String,
    names: Names,
    layers: Vec<XmlLayer>,
    constants: HashMap<Constant, Out>,
    weights: Contents,
    info: String,
}

impl Net {
    pub(super) fn new(names: Names) -> Self {
        let (layers, constants, weights) = Default::default();
        Self { scope: String::new(), names, layers, constants, weights, info: String::new() }
    }

    /// Adds a layer with any number of outputs.
    pub(super) fn add_all(
        &mut self,
        kind: &'static str,
        data: Attributes,
        inputs: &[Out],
        outputs: Vec<PortType>,
    ) -> Vec<Out> {
        let (layer, count) = (self.layers.len(), outputs.len());
        self.layers.push(XmlLayer {
            name: self.names.fresh(format!("{}/{kind}", self.scope)),
            kind,
            data: data.iter().map(|(key, value)| format!(" {key}=\"{}\"", escape(value.to_string()))).collect(),
            is_decompression: false,
            inputs: inputs.to_vec(),
            outputs: outputs.into_iter().map(|port| (port, Vec::new())).collect(),
        });
        (0..count).map(|index| Out { layer, index }).collect()
    }

    pub(super) fn add(&mut self, kind: &'static str, data: Attributes, inputs: &[Out], output: PortType) -> Out {
        self.add_all(kind, data, inputs, vec![output])[0]
    }

    /// Adds a layer that broadcasts its inputs.
    pub(super) fn elementwise(&mut self, kind: &'static str, inputs: &[Out], output: PortType) -> Out {
        self.add(kind, &[("auto_broadcast", &"numpy")], inputs, output)
    }

    pub(super) fn type_of(&self, out: Out) -> PortType {
        self.layers[out.layer].outputs[out.index].0.clone()
    }

    pub(super) fn parameter(&mut self, name: &str, port: PortType) -> Out {
        let out = self.add("Parameter", &[("shape", &port.shape()), ("element_type", &port.element_type())], &[], port);
        self.layers[out.layer].name = name.into();
        self.layers[out.layer].outputs[0].1.push(name.into());
        out
    }

    pub(super) fn result(&mut self, name: &str, out: Out) {
        self.layers[out.layer].outputs[out.index].1.push(name.into());
        self.scope = name.into();
        self.add_all("Result", &[], &[out], Vec::new());
    }

    pub(super) fn constant(&mut self, constant: &Constant) -> Out {
        if let Some(&out) = self.constants.get(constant) {
            return out;
        }
        let alignment = if constant.origin().is_some() { ALIGNMENT } else { 8 };
        let offset = self.weights.store(constant, alignment);
        let out = self.stored((&constant.tensor_type()).into(), offset, constant.byte_len());
        self.constants.insert(constant.clone(), out);
        out
    }

    /// Makes each later use of a constant so far a new layer. The bytes stay shared.
    pub(super) fn forget_constants(&mut self) {
        self.constants.clear();
    }

    /// A vector, from its stored bytes.
    pub(super) fn raw_vector(&mut self, dtype: DType, bytes: &[u8]) -> Out {
        self.weights.align(ALIGNMENT);
        let offset = self.weights.len();
        self.weights.push_bytes(bytes);
        self.stored(PortType::new(dtype, &[(bytes.len() * 8 / dtype.bits()).into()]), offset, bytes.len())
    }

    fn stored(&mut self, port: PortType, offset: u64, size: usize) -> Out {
        let data: Attributes =
            &[("element_type", &port.element_type()), ("shape", &port.shape()), ("offset", &offset), ("size", &size)];
        self.add("Const", data, &[], port)
    }

    pub(super) fn index(&mut self, value: usize) -> Out {
        self.constant(&Constant::scalar(value as f32, DType::I64))
    }

    pub(super) fn indices(&mut self, values: impl IntoIterator<Item = i64>) -> Out {
        let values: Vec<f32> = values.into_iter().map(|value| value as f32).collect();
        self.constant(&Constant::literal(DType::I64, &[values.len()], values).expect("the shape is the length"))
    }

    pub(super) fn convert(&mut self, x: Out, dtype: DType) -> Out {
        let from = self.type_of(x);
        let is_stored_half = self.layers[x.layer].kind == "Const" && from.dtype == Some(DType::F16);
        let port = PortType { dtype: Some(dtype), ..from };
        let out = self.add("Convert", &[("destination_type", &port.element_type())], &[x], port);
        // Tells plug-ins to keep the weight compressed.
        self.layers[out.layer].is_decompression = is_stored_half && dtype == DType::F32;
        out
    }

    /// The length of one axis of `x`: a scalar, or a vector of one if `axis` is.
    pub(super) fn axis_length(&mut self, x: Out, axis: Out) -> Out {
        let rank = self.type_of(x).dims.len();
        let shape = self.add("ShapeOf", &[("output_type", &"i64")], &[x], PortType::new(DType::I64, &[rank.into()]));
        self.gather(shape, axis, self.type_of(axis))
    }

    pub(super) fn gather(&mut self, table: Out, indices: Out, output: PortType) -> Out {
        let axis = self.index(0);
        self.add("Gather", &[("batch_dims", &0)], &[table, indices, axis], output)
    }

    pub(super) fn multiply_transposed(&mut self, left: Out, right: Out, output: PortType) -> Out {
        self.add("MatMul", &[("transpose_a", &false), ("transpose_b", &true)], &[left, right], output)
    }

    /// Convolves an input with a kernel, along the last axis.
    pub(super) fn convolve(&mut self, inputs: [Out; 2], stride: usize, padding: usize, output: PortType) -> Out {
        let is_image = output.dims.len() == 4;
        let list = |unit: usize, last: usize| if is_image { format!("{unit},{last}") } else { last.to_string() };
        let (strides, dilations, pads) = (list(1, stride), list(1, 1), list(0, padding));
        let data: Attributes = &[
            ("strides", &strides),
            ("dilations", &dilations),
            ("pads_begin", &pads),
            ("pads_end", &pads),
            ("auto_pad", &"explicit"),
        ];
        self.add("Convolution", data, &inputs, output)
    }

    /// The numbers from `start` up to `end`, both scalars.
    pub(super) fn range(&mut self, start: Out, end: Out, output: PortType) -> Out {
        let step = self.index(1);
        self.add("Range", &[("output_type", &output.element_type())], &[start, end, step], output)
    }

    /// Adds entries to the model's `rt_info`, in a group unless its name is empty. Keys must be XML names.
    pub(super) fn add_info<'a>(&mut self, group: &str, entries: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let entries: String =
            entries.into_iter().map(|(key, value)| format!("<{key} value=\"{}\"/>", escape(value))).collect();
        self.info +=
            &if group.is_empty() { format!("\t{entries}\n") } else { format!("\t<{group}>{entries}</{group}>\n") };
    }

    pub(super) fn save(self, name: &str, stem: &str, files: &mut Files) {
        let mut xml = String::new();
        self.write_xml(name, &mut xml).expect("a string takes any text");
        files.add(&format!("{stem}.xml"), xml);
        files.add(&format!("{stem}.bin"), self.weights);
    }

    fn write_xml(&self, name: &str, xml: &mut String) -> fmt::Result {
        writeln!(xml, "<?xml version=\"1.0\"?>\n<net name=\"{}\" version=\"11\">\n<layers>", escape(name))?;
        for (id, layer) in self.layers.iter().enumerate() {
            self.write_layer(id, layer, xml)?;
        }
        writeln!(xml, "</layers>\n<edges>")?;
        for (to, layer) in self.layers.iter().enumerate() {
            for (port, Out { layer: from, index }) in layer.inputs.iter().enumerate() {
                let from_port = self.layers[*from].inputs.len() + index;
                writeln!(
                    xml,
                    "\t<edge from-layer=\"{from}\" from-port=\"{from_port}\" to-layer=\"{to}\" to-port=\"{port}\"/>"
                )?;
            }
        }
        writeln!(xml, "</edges>\n<rt_info>\n{}</rt_info>\n</net>", self.info)
    }

    fn write_layer(&self, id: usize, layer: &XmlLayer, xml: &mut String) -> fmt::Result {
        let (name, kind) = (escape(&layer.name), layer.kind);
        write!(xml, "\t<layer id=\"{id}\" name=\"{name}\" type=\"{kind}\" version=\"{}\">", version(kind))?;
        if !layer.data.is_empty() {
            write!(xml, "<data{}/>", layer.data)?;
        }
        if layer.is_decompression {
            xml.push_str("<rt_info><attribute name=\"decompression\" version=\"0\"/></rt_info>");
        }
        if !layer.inputs.is_empty() {
            xml.push_str("<input>");
            (0..layer.inputs.len()).try_for_each(|port| write!(xml, "<port id=\"{port}\"/>"))?;
            xml.push_str("</input>");
        }
        if !layer.outputs.is_empty() {
            xml.push_str("<output>");
            for ((port, names), id) in layer.outputs.iter().zip(layer.inputs.len()..) {
                write!(xml, "<port id=\"{id}\" precision=\"{}\"", port.precision())?;
                if !names.is_empty() {
                    let names: Vec<_> = names.iter().map(|name| name.replace(',', "\\,")).collect();
                    write!(xml, " names=\"{}\"", escape(names.join(",")))?;
                }
                xml.push('>');
                port.dims
                    .iter()
                    .try_for_each(|dim| write!(xml, "<dim>{}</dim>", dim.map_or(-1, |length| length as i64)))?;
                xml.push_str("</port>");
            }
            xml.push_str("</output>");
        }
        writeln!(xml, "</layer>")
    }
}

/// The operation set that defines the form of each layer that is written.
fn version(kind: &str) -> &'static str {
    match kind {
        "Broadcast" | "NonZero" | "ShapeOf" => "opset3",
        "Range" => "opset4",
        "Assign" | "MVN" | "ReadValue" => "opset6",
        "Gelu" => "opset7",
        "Gather" | "Slice" | "SoftMax" => "opset8",
        "ScaledDotProductAttention" => "opset13",
        "StringTensorPack" | "StringTensorUnpack" => "opset15",
        "BPETokenizer" | "FuzeRagged" | "RaggedToDense" | "RegexSplit" | "SpecialTokensSplit" | "UTF8Validate"
        | "VocabDecoder" => "extension",
        _ => "opset1",
    }
}
