//! Headers and configs that are small enough in bytes, and would still take too much memory.

use crate::*;

/// A safetensors file with no data.
fn with_header(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn empty_tensor(name: &str, shape: &str) -> String {
    format!(r#"{{"{name}": {{"dtype": "F32", "shape": [{shape}], "data_offsets": [0, 0]}}}}"#)
}

#[test]
fn a_safetensors_header_is_limited_in_values_and_in_names() {
    for (header, words) in [
        (empty_tensor("a", &("0,".repeat(1_000_000) + "0")), "limit of 1000000 values"),
        (empty_tensor(&".".repeat(1001), "0"), "name is past wgc's limit of 1000"),
    ] {
        Folder::empty().put("a", with_header(&header)).assert_refused("a", &[words]);
    }
}

#[test]
fn an_adapters_config_is_limited() {
    let patterns = |count: usize, pattern: &str| -> String {
        Value::from_iter((0..count).map(|index| (format!("{pattern}{index}"), 1))).to_string()
    };
    for (key, value, words) in [
        ("notes", format!("[{}0]", "0,".repeat(500_000)), "limit of 500000 values"),
        ("notes", format!("[{}0]", "{},".repeat(60_000)), "limit of 60000 objects"),
        ("notes", format!("{}0", " ".repeat(16 << 20)), "limit of 16 MiB"),
        ("alpha_pattern", patterns(2001, "a"), "limit of 2000"),
        ("alpha_pattern", patterns(1, &"a".repeat(1000)), "limit of 1000"),
        ("alpha_pattern", patterns(1, "a{9999}"), "alpha_pattern"),
        ("lora_alpha", "NaN".into(), "expected f64 at line 1"),
    ] {
        let folder = Folder::empty();
        folder.put("adapter_config.json", format!(r#"{{"peft_type": "LORA", "{key}": {value}}}"#));
        folder.put("a", safetensors(&[("encoder.fc1.lora_A.weight".into(), random("down", &[2, 8]))].into()));
        folder.assert_refused("a", &["adapter_config.json", words]);
    }
}
