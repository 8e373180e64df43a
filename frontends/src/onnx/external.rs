//! Checks the entries that say where a tensor's bytes are. Each has a default, so a damaged one would read others.

use wgc_codecs::onnx::Tensor;

use super::store::{self, field};
use super::tensors::element_size;

/// ONNX's own, and those under which ONNX Runtime notes a packed copy.
fn is_known(key: &str) -> bool {
    ["location", "offset", "length", "checksum", "basepath"].contains(&key) || key.starts_with("prepacked")
}

/// Gives the first fault among `tensors`.
pub(super) fn check<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Result<(), String> {
    let mut tensors: Vec<_> = tensors.collect();
    tensors.sort_by_key(|tensor| &tensor.name);
    let mut spans = Vec::new();
    for tensor in tensors {
        check_keys(tensor).map_err(|fault| format!("the external data of tensor {} has {fault}", tensor.name))?;
        let span = || {
            let start: u64 = field(tensor, "offset").map_or(Ok(0), str::parse).ok()?;
            let len = store::shape(tensor)?.iter().product::<usize>() * element_size(tensor.data_type)?;
            Some((field(tensor, "location")?, start, start.saturating_add(len as u64), &tensor.name))
        };
        spans.extend(span().filter(|(_, start, end, _)| start < end));
    }
    spans.sort_unstable();
    // Equal tensors may share all of their bytes.
    let overlap = spans.array_windows().find(|[(file, start, end, _), (next_file, next_start, next_end, _)]| {
        file == next_file && next_start < end && (start, end) != (next_start, next_end)
    });
    overlap.map_or(Ok(()), |[(file, .., one), (.., other)]| Err(format!("tensors {one} and {other} overlap in {file}")))
}

fn check_keys(tensor: &Tensor) -> Result<(), String> {
    let keys = || tensor.external_data.iter().map(|entry| entry.key.as_str());
    if let Some(key) = keys().find(|key| !is_known(key)) {
        return Err(format!("the unknown key {key:?}"));
    }
    if let Some(key) =
        ["location", "offset", "length"].iter().find(|key| keys().filter(|found| found == *key).count() > 1)
    {
        return Err(format!("its {key} twice"));
    }
    // The skeleton gives a tensor in the graph's own file these two keys, and leaves it marked as internal.
    let is_internal = tensor.data_location == 0 && (keys().next().is_none() || keys().eq(["offset", "length"]));
    if is_internal || keys().any(|key| key == "location") { Ok(()) } else { Err("no location".into()) }
}
