//! What `torch.save` writes: a pickle that describes the tensors, and the raw storages that they are views of.

mod pickle;
mod state;

use std::collections::HashMap;
use std::sync::Arc;

use self::pickle::Pickle;
use self::state::{Storage, Storages};
use crate::contents::Contents;
use crate::error::Result;
use crate::file::InputFile;
use crate::sniff;
use crate::strided::Views;
use crate::zip::Members;

/// Five pickles in a row, of which the last lists the storages; then each of those, after its length in elements.
pub(crate) fn read_legacy(file: &Arc<InputFile>, views: &Arc<Views>) -> Result<Contents> {
    let mut reader = file.header_at(0);
    for _preamble in ["magic", "version", "system"] {
        Pickle::read(&mut reader)?;
    }
    let (object, keys) = (Pickle::read(&mut reader)?, Pickle::read(&mut reader)?);
    let declared = (0..object.objects.len()).filter_map(|id| Storage::of(&object, id));
    let element_sizes: HashMap<_, _> = declared.map(|storage| (storage.key, storage.element_size())).collect();
    let (mut storages, mut offset) = (Storages::new(), reader.position());
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let Some((key, &element_size)) = keys.text(key).and_then(|key| element_sizes.get_key_value(key)) else {
            return Err(file.damaged("lists a storage that no tensor uses"));
        };
        let count: u64 = bytemuck::pod_read_unaligned(&file.bytes(offset, size_of::<u64>(), "a storage")?);
        let (start, len) = (offset + size_of::<u64>() as u64, count.saturating_mul(element_size));
        file.require(start, len, "a storage")?;
        offset = start + len;
        storages.insert((*key).into(), start..offset);
    }
    state::collect(file, &object, &storages, views)
}

/// One folder of uncompressed members: `data.pkl`, and `data/KEY` for each storage.
pub(crate) fn read_zip(file: &Arc<InputFile>, members: &Members, views: &Arc<Views>) -> Result<Contents> {
    let has = |suffix| members.keys().any(|name| name.ends_with(suffix));
    let root = members.keys().filter_map(|name| name.strip_suffix("/data.pkl")).min_by_key(|root| (root.len(), *root));
    let root = match root {
        _ if has("/constants.pkl") => return Err(file.unsupported(sniff::other_runtime("a TorchScript module"))),
        Some(root) => root,
        None => return Err(file.unsupported("is a zip archive, not a checkpoint. Unpack it and give the model inside")),
    };
    let (mut storages, mut pickle) = (Storages::new(), 0);
    for (name, range) in members {
        let Some(name) = name.strip_prefix(root) else { continue };
        let stored = || {
            let reason = "has been zipped again with compression. Load it in PyTorch and save it with torch.save";
            range.clone().ok_or_else(|| file.unsupported(reason))
        };
        match name {
            "/data.pkl" => pickle = stored()?.start,
            "/byteorder" if file.bytes(stored()?.start, 3, "its byte order")? == b"big" => {
                return Err(file.unsupported("was saved on a big-endian unpickler. Save it again as safetensors"));
            }
            _ => {
                if let Some(key) = name.strip_prefix("/data/").filter(|key| !key.is_empty()) {
                    storages.insert(key.into(), stored()?);
                }
            }
        }
    }
    state::collect(file, &Pickle::read(&mut file.header_at(pickle))?, &storages, views)
}
