//! The IR after each pass and each emitted graph, as text.

use prost::Message;
use wgc::emit::{CoreMl, Emitter, Onnx, OpenVino};
use wgc::ir::Op;
use wgc::{Settings, Target, targets};
use wgc_codecs::onnx;

use crate::support::{Sandbox, multilingual, sized};

#[test]
fn the_ir_after_each_pass() {
    let sandbox = Sandbox::new();
    sandbox.save("one.safetensors", &multilingual(), |_, _| {});
    sandbox.succeed("compile one.safetensors -o coreml --encoder-only --dump-ir ir");
    sandbox.succeed("compile one.safetensors -o openvino --dump-ir ir");
    let mut before = Vec::new();
    for (name, text) in sandbox.tree("ir") {
        // A pass that changes nothing adds nothing to read.
        if text != before {
            insta::assert_snapshot!(&name[1..], String::from_utf8_lossy(&text));
        }
        before = text;
    }
}

fn snapshot_graphs(target: &dyn Target, quantization: Option<&str>) {
    let mut settings = Settings::new("mini");
    settings.quantization = quantization.map(String::from);
    settings.encoder_only = quantization.is_some();
    let needs_whole_window = target.contract().window == wgc::Window::ThirtySeconds;
    let model = if needs_whole_window { sized(|sizes| sizes.encoder.positions = 1500) } else { multilingual() };
    let compiled = wgc::compile(&model, target, &settings).unwrap();
    let (files, prefix) =
        (compiled.files(), [target.format(), target.consumer(), quantization.unwrap_or("float")].join("."));
    let mut listing = String::new();
    for (path, _) in files.iter() {
        listing += &format!("{path}\n");
        let bytes = || files.get(path).unwrap().to_vec().unwrap();
        let text = match path.rsplit_once('.') {
            Some((_, "mil" | "xml")) => String::from_utf8(bytes()).unwrap(),
            Some((_, "onnx")) if target.consumer() != "amd-example" || path == "decoder_model.onnx" => {
                onnx_text(&bytes())
            }
            _ => continue,
        };
        let stem = path.split('.').next().unwrap();
        insta::assert_snapshot!(format!("{prefix}.{stem}"), text.replace(env!("CARGO_PKG_VERSION"), "VERSION"));
    }
    if quantization.is_none() {
        insta::assert_snapshot!(format!("{prefix}.files"), listing);
    }
}

#[test]
fn each_emitted_graph() {
    targets::all().iter().for_each(|target| snapshot_graphs(&**target, None));
}

#[test]
fn each_quantized_form() {
    let forms: [(&dyn Target, _); 3] = [
        (&targets::CoreMlWhisperCpp, "palette6"),
        (&targets::OpenVinoWhisperCpp, "int4"),
        (&targets::MiGraphXWhisperMgx, "int4"),
    ];
    forms.into_iter().for_each(|(target, mode)| snapshot_graphs(target, Some(mode)));
}

fn onnx_text(bytes: &[u8]) -> String {
    let graph = onnx::ModelProto::decode(bytes).unwrap().graph.unwrap();
    let port = |side: &str, port: &onnx::ValueInfo| {
        let tensor = port.r#type.clone().unwrap().tensor_type.unwrap();
        let dims = tensor
            .shape
            .unwrap()
            .dim
            .into_iter()
            .map(|dim| dim.dim_param.unwrap_or_else(|| dim.dim_value.unwrap().to_string()));
        format!("{side} {}: type {} [{}]", port.name, tensor.elem_type, dims.collect::<Vec<_>>().join(", "))
    };
    let initializer = |tensor: &onnx::Tensor| {
        let data = match tensor.data_type {
            _ if tensor.raw_data.is_empty() => {
                format!("{:?}", tensor.external_data.iter().map(|entry| &entry.value).collect::<Vec<_>>())
            }
            onnx::data_type::INT64 => {
                format!("{:?}", Vec::from_iter(tensor.raw_data.as_chunks().0.iter().copied().map(i64::from_le_bytes)))
            }
            _ => format!("{:?}...", f32::from_le_bytes(tensor.raw_data[..4].try_into().unwrap())),
        };
        format!("{}: type {} {:?} = {data}", tensor.name, tensor.data_type, tensor.dims)
    };
    let node = |node: &onnx::Node| {
        let attribute = |each: &onnx::Attribute| {
            let value = each.i.map(|int| int.to_string()).or(each.f.map(|float| float.to_string()));
            format!(" {}={}", each.name, value.unwrap_or(format!("{:?}", each.ints)))
        };
        let attributes: String = node.attribute.iter().map(attribute).collect();
        format!("{} = {}({}){attributes}", node.output.join(", "), node.op_type, node.input.join(", "))
    };
    let lines = graph.input.iter().map(|input| port("input", input)).chain(graph.initializer.iter().map(initializer));
    lines
        .chain(graph.node.iter().map(node))
        .chain(graph.output.iter().map(|output| port("output", output)))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn the_built_in_emitters_pass_the_suite() {
    let emitters: [(&dyn Emitter, &[&str]); 4] = [
        (&CoreMl::default(), &["symbolic", "state", "nonzero"]),
        (&Onnx::new("weights.bin"), &["state"]),
        (&OpenVino::portable(), &["state"]),
        (&OpenVino::stateful(), &[]),
    ];
    emitters.into_iter().for_each(|(emitter, refused)| assert_eq!(wgc::suite::check(emitter).unwrap(), refused));
}

#[test]
fn the_suite_has_every_op() {
    let cases = wgc::suite::cases().unwrap();
    let used: Vec<&Op> = cases.iter().flat_map(|case| case.module.nodes()).map(|node| &node.op).collect();
    let definition = include_str!("../../ir/src/op.rs");
    let names: Vec<_> = definition.lines().filter_map(|line| line.split_once("=> \"")?.1.strip_suffix("\",")).collect();
    assert!(names.len() > 30);
    names.iter().for_each(|name| assert!(used.iter().any(|op| op.name() == *name), "no case has {name}"));
}

#[test]
fn the_suite_catches_a_runtime_that_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let error = wgc::suite::check_with(&OpenVino::portable(), folder.path(), |case, _| Ok(Some(case.inputs.clone())))
        .unwrap_err();
    assert!(error.to_string().contains("in the runtime, output y"), "{error}");
}
