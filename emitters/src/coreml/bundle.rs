//! The files of an `.mlmodelc`, other than its weights. Compiling is a change of notation: the work for the
//! Neural Engine happens on the device, at first load.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use prost::Message;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::mil::{DataType, Feature, Function, Specification};
use super::text::ProgramText;

/// The field of `Model` that holds a program, which the header repeats as the model's kind.
const ML_PROGRAM: u64 = 502;
/// The header's own version, for specification versions 6 and 7.
const ARCHIVE_VERSION: u32 = 5;

pub(super) fn files(model: &Specification, encoded: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let function = &model.program.functions["main"];
    // Specification version 6 came with iOS 15, and each later one a year after the last.
    let ios = model.specification_version + 9;
    [
        ("model.mil", ProgramText(function, &format!("ios{ios}")).to_string().into()),
        ("coremldata.bin", header(model)),
        ("metadata.json", format!("{:#}", summary(model, function, ios)).into()),
        ("analytics/coremldata.bin", analytics(encoded)),
    ]
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

fn header(model: &Specification) -> Vec<u8> {
    [
        &(ML_PROGRAM as u32).to_le_bytes()[..],
        &ARCHIVE_VERSION.to_le_bytes(),
        &[0; 20],
        &with_length(b"generic"),
        &[model.specification_version as u8],
        &[0; 31],
        &with_length(&model.description.encode_to_vec()),
        &ML_PROGRAM.to_le_bytes(),
        &[0; 8],
    ]
    .concat()
}

fn analytics(encoded: &[u8]) -> Vec<u8> {
    let hash = base64::engine::general_purpose::STANDARD.encode(Sha256::digest(encoded));
    let groups = [
        ("NeuralNetworkModelDetails", [("containsCustomLayer", "0"), ("modelDimension", "0")]),
        ("SpecificationDetails", [("modelHash", &hash), ("modelName", "model")]),
    ];
    let mut bytes = Vec::new();
    for (name, entries) in groups {
        bytes.extend(with_length(name.as_bytes()));
        bytes.extend((entries.len() as u64).to_le_bytes());
        bytes
            .extend(entries.iter().flat_map(|(key, value)| [key, value]).flat_map(|text| with_length(text.as_bytes())));
    }
    bytes
}

fn summary(model: &Specification, function: &Function, ios: i32) -> Value {
    let (mut histogram, mut precisions) = (BTreeMap::<String, usize>::new(), BTreeSet::new());
    for operation in function.blocks[&function.opset].operations.iter().filter(|operation| operation.kind != "const") {
        *histogram.entry(pascal_case(&operation.kind)).or_default() += 1;
        precisions.extend(match operation.outputs[0].kind.tensor.data_type() {
            DataType::Fp16 => Some("Float16"),
            DataType::Fp32 => Some("Float32"),
            DataType::Int32 => Some("Int32"),
            _ => None,
        });
    }
    let precision = match Vec::from_iter(precisions)[..] {
        [only] => only.into(),
        ref several => format!("Mixed ({})", several.join(", ")),
    };
    let release = |number: i32| format!("{number}.0");
    json!([{
        "metadataOutputVersion": "3.0",
        "specificationVersion": model.specification_version,
        "modelType": {"name": "MLModelType_mlProgram"},
        "inputSchema": model.description.inputs.iter().map(schema).collect::<Value>(),
        "outputSchema": model.description.outputs.iter().map(schema).collect::<Value>(),
        "stateSchema": [],
        "modelParameters": [],
        "mlProgramOperationTypeHistogram": histogram,
        "computePrecision": precision,
        "isUpdatable": "0",
        "availability": {
            "iOS": release(ios), "tvOS": release(ios), "macCatalyst": release(ios),
            "macOS": release(ios - 3), "watchOS": release(ios - 7), "visionOS": release(1),
        },
        "userDefinedMetadata": model.description.metadata.user_defined,
        "generatedClassName": "model",
        "method": "predict",
    }])
}

fn schema(feature: &Feature) -> Value {
    let array = &feature.kind.array;
    let data_type = format!("{:?}", array.data_type());
    let sizes: Vec<_> = array.shape.iter().map(i64::to_string).collect();
    json!({
        "name": feature.name,
        "type": "MultiArray",
        "formattedType": format!("MultiArray ({data_type} {})", sizes.join(" × ")),
        "dataType": data_type,
        "shape": format!("{:?}", array.shape),
        "hasShapeFlexibility": "0",
        "isOptional": "0",
        "shortDescription": "",
    })
}

fn pascal_case(snake_case: &str) -> String {
    snake_case.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
