//! Writes Whisper as ONNX, in the two ways that exporters have. No name says what a weight is.

use prost::Message;
use wgc_codecs::onnx::{self, Attribute, Entry, Graph, ModelProto, Node, ValueInfo, data_type};

use crate::{EMBEDDING, HEADS, OUTPUT, Tensor, Weights};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Transposed matrices inside the file, layer norms spelled out, and a scale computed from a shape.
    Traced,
    /// `Gemm`, `LayerNormalization`, `Gelu`, a constant scale, and weights in the file `data`.
    Fused,
}

pub struct Exporter<'a> {
    weights: &'a Weights,
    style: Style,
    graph: Graph,
    pub data: Vec<u8>,
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute { name: name.into(), ints: values.into(), ..Default::default() }
}

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), i: Some(value), ..Default::default() }
}

fn port(name: &str) -> ValueInfo {
    ValueInfo { name: name.into(), ..Default::default() }
}

pub fn file(graph: Graph) -> Vec<u8> {
    ModelProto { ir_version: 8, graph: Some(graph), ..Default::default() }.encode_to_vec()
}

/// As optimum merges a decoder: the weights stay outside an `If`, whose other branch is left empty here.
pub fn merged(mut graph: Graph) -> Graph {
    let branch = Graph { node: std::mem::take(&mut graph.node), output: graph.output, ..Default::default() };
    let attribute = vec![Attribute { name: "else_branch".into(), g: Some(branch.into()), ..Default::default() }];
    let node = Node { op_type: "If".into(), output: vec!["logits".into()], attribute, ..Default::default() };
    Graph { node: vec![node], output: vec![port("logits")], ..graph }
}

impl<'a> Exporter<'a> {
    pub fn new(weights: &'a Weights, style: Style) -> Self {
        Self { weights, style, graph: Graph::default(), data: Vec::new() }
    }

    pub fn encoder(&mut self) -> Graph {
        let features = self.encode();
        self.finish(&features, &["mel"])
    }

    pub fn decoder(&mut self) -> Graph {
        let logits = self.decode("audio");
        self.finish(&logits, &["tokens", "audio"])
    }

    pub fn whole(&mut self) -> Graph {
        let features = self.encode();
        let logits = self.decode(&features);
        self.finish(&logits, &["mel", "tokens"])
    }

    fn finish(&mut self, output: &str, inputs: &[&str]) -> Graph {
        let (input, output) = (inputs.iter().copied().map(port).collect(), vec![port(output)]);
        // Some tools leave nodes out of order.
        self.graph.node.reverse();
        Graph { input, output, ..std::mem::take(&mut self.graph) }
    }

    fn encode(&mut self) -> String {
        let mut x = String::from("mel");
        for stride in [1, 2] {
            let [weight, bias] = self.parameters(&format!("encoder.conv{stride}"));
            x = self.with("Conv", &[&x, &weight, &bias], vec![ints("pads", &[1, 1]), ints("strides", &[stride])]);
            x = self.gelu(&x);
        }
        let (rows, table) = (self.op("Transpose", &[&x]), self.weight("encoder.embed_positions.weight"));
        x = self.op("Add", &[&rows, &table]);
        for layer in ["encoder.layers.0", "encoder.layers.1"] {
            x = self.attention(&format!("{layer}.self_attn"), &x, None, None);
            x = self.mlp(layer, &x);
        }
        self.norm("encoder.layer_norm", &x)
    }

    fn decode(&mut self, audio: &str) -> String {
        let (embedding, table) = (self.weight(EMBEDDING), self.weight("decoder.embed_positions.weight"));
        let (zero, length) = (self.integers(&[0]), self.op("Shape", &["tokens"]));
        let (tokens, rows) = (self.op("Gather", &[&embedding, "tokens"]), self.op("Slice", &[&table, &zero, &length]));
        let hidden = f32::NEG_INFINITY;
        let mask = self.floats(&Tensor { shape: vec![2, 2], values: vec![0.0, hidden, 0.0, 0.0] });
        let mut x = self.op("Add", &[&tokens, &rows]);
        x = self.attention("decoder.layers.0.self_attn", &x, None, Some(&mask));
        x = self.attention("decoder.layers.0.encoder_attn", &x, Some(audio), None);
        x = self.mlp("decoder.layers.0", &x);
        x = self.norm("decoder.layer_norm", &x);
        let output = match self.weights.get(OUTPUT) {
            Some(untied) => self.floats(&transposed(untied)),
            None => self.op("Transpose", &[&embedding]),
        };
        self.op("MatMul", &[&x, &output])
    }

    fn attention(&mut self, name: &str, x: &str, audio: Option<&str>, mask: Option<&str>) -> String {
        let normed = self.norm(&format!("{name}_layer_norm"), x);
        let shape = self.integers(&[1, -1, HEADS as i64, 4]);
        let [query, key, value] = [("q", &*normed), ("k", audio.unwrap_or(&normed)), ("v", audio.unwrap_or(&normed))]
            .map(|(projection, input)| {
                let projected = self.linear(&format!("{name}.{projection}_proj"), input);
                let split = self.op("Reshape", &[&projected, &shape]);
                self.op("Transpose", &[&split])
            });
        let product = self.op("MatMul", &[&query, &key]);
        let mut scores = if self.style == Style::Traced {
            let (shape, last) = (self.op("Shape", &[&query]), self.integers(&[-1]));
            let width = self.op("Gather", &[&shape, &last]);
            let root = self.op("Sqrt", &[&width]);
            self.op("Div", &[&product, &root])
        } else {
            self.scalar_op("Mul", &product, 0.5)
        };
        if let Some(mask) = mask {
            scores = self.op("Add", &[mask, &scores]);
        }
        let probabilities = self.op("Softmax", &[&scores]);
        let mixed = self.op("MatMul", &[&probabilities, &value]);
        let added = self.linear(&format!("{name}.out_proj"), &mixed);
        self.op("Add", &[x, &added])
    }

    fn mlp(&mut self, layer: &str, x: &str) -> String {
        let mut y = self.norm(&format!("{layer}.final_layer_norm"), x);
        y = self.linear(&format!("{layer}.fc1"), &y);
        y = self.gelu(&y);
        y = self.linear(&format!("{layer}.fc2"), &y);
        self.op("Add", &[&y, x])
    }

    fn linear(&mut self, name: &str, x: &str) -> String {
        if self.style == Style::Fused {
            let [weight, bias] = self.parameters(name);
            return self.with("Gemm", &[x, &weight, &bias], vec![int("transB", 1)]);
        }
        let weight = self.floats(&transposed(&self.weights[&format!("{name}.weight")]));
        let (product, bias) = (self.op("MatMul", &[x, &weight]), self.weight(&format!("{name}.bias")));
        if bias.is_empty() { product } else { self.op("Add", &[&bias, &product]) }
    }

    fn norm(&mut self, name: &str, x: &str) -> String {
        let [weight, bias] = self.parameters(name);
        if self.style == Style::Fused {
            return self.op("LayerNormalization", &[x, &weight, &bias]);
        }
        let mean = self.with("ReduceMean", &[x], vec![ints("axes", &[-1])]);
        let centred = self.op("Sub", &[x, &mean]);
        let mut y = self.scalar_op("Pow", &centred, 2.0);
        y = self.with("ReduceMean", &[&y], vec![ints("axes", &[-1])]);
        y = self.scalar_op("Add", &y, 1e-5);
        y = self.op("Sqrt", &[&y]);
        y = self.op("Div", &[&centred, &y]);
        y = self.op("Mul", &[&y, &weight]);
        self.op("Add", &[&y, &bias])
    }

    fn gelu(&mut self, x: &str) -> String {
        if self.style == Style::Fused {
            return self.op("Gelu", &[x]);
        }
        let mut y = self.scalar_op("Div", x, 2_f32.sqrt());
        y = self.op("Erf", &[&y]);
        y = self.scalar_op("Add", &y, 1.0);
        y = self.op("Mul", &[x, &y]);
        self.scalar_op("Mul", &y, 0.5)
    }

    fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.with(op_type, inputs, Vec::new())
    }

    fn scalar_op(&mut self, op_type: &str, x: &str, number: f32) -> String {
        let raw_data = number.to_le_bytes().to_vec().into();
        let tensor = onnx::Tensor { data_type: data_type::FLOAT, raw_data, ..Default::default() };
        let value = Attribute { name: "value".into(), t: Some(tensor.into()), ..Default::default() };
        let constant = self.with("Constant", &[], vec![value]);
        self.op(op_type, &[x, &constant])
    }

    fn with(&mut self, op_type: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let (name, input) = (format!("n{}", self.graph.node.len()), inputs.iter().map(|&name| name.into()).collect());
        let output = vec![name.clone()];
        self.graph.node.push(Node { op_type: op_type.into(), input, output, attribute, ..Default::default() });
        name
    }

    fn parameters(&mut self, name: &str) -> [String; 2] {
        ["weight", "bias"].map(|part| self.weight(&format!("{name}.{part}")))
    }

    /// The empty name if there is no such weight.
    fn weight(&mut self, name: &str) -> String {
        self.weights.get(name).map_or(String::new(), |tensor| self.floats(tensor))
    }

    fn floats(&mut self, Tensor { shape, values }: &Tensor) -> String {
        let (dims, bytes) = (shape.iter().map(|&len| len as i64).collect(), bytemuck::cast_slice(values));
        let mut tensor = onnx::Tensor { dims, data_type: data_type::FLOAT, ..Default::default() };
        if self.style == Style::Fused {
            let place = [("location", "data".into()), ("offset", self.data.len().to_string())];
            tensor.external_data = place.map(|(key, value)| Entry { key: key.into(), value }).into();
            self.data.extend_from_slice(bytes);
        } else {
            tensor.raw_data = bytes.to_vec().into();
        }
        self.initializer(tensor)
    }

    fn integers(&mut self, values: &[i64]) -> String {
        let (dims, int64_data) = (vec![values.len() as i64], values.into());
        self.initializer(onnx::Tensor { dims, data_type: data_type::INT64, int64_data, ..Default::default() })
    }

    fn initializer(&mut self, tensor: onnx::Tensor) -> String {
        let name = format!("t{}", self.graph.initializer.len());
        self.graph.initializer.push(onnx::Tensor { name: name.clone(), ..tensor });
        name
    }
}

fn transposed(Tensor { shape, values }: &Tensor) -> Tensor {
    let values = (0..values.len()).map(|at| values[at % shape[0] * shape[1] + at / shape[0]]).collect();
    Tensor { shape: vec![shape[1], shape[0]], values }
}
