//! What `torch.save` writes: a pickle that describes the tensors, and the raw storages that they are views of.

mod pickle;
mod state;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use positioned_io::ReadAt;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ReaderAt, ZipLocator};

use self::pickle::Pickle;
use self::state::{Storage, Storages};
use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::strided::Views;
use crate::{limits, sniff};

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
pub(crate) fn read_zip(file: &Arc<InputFile>, views: &Arc<Views>) -> Result<Contents> {
    let members = members(file)?;
    let has = |suffix| members.keys().any(|name| name.ends_with(suffix));
    let root = members.keys().filter_map(|name| name.strip_suffix("/data.pkl")).min_by_key(|root| (root.len(), *root));
    let root = match root {
        _ if has("/constants.pkl") => return Err(file.unsupported(sniff::other_runtime("a TorchScript module"))),
        Some(root) => root,
        None if has(".npy") => return Err(file.unsupported(sniff::other_runtime("a NumPy archive, as MLX writes"))),
        None => return Err(file.unsupported("is a zip archive, not a checkpoint. Unpack it and give the model inside")),
    };
    let (mut storages, mut pickle) = (Storages::new(), 0);
    for (name, range) in &members {
        let Some(name) = name.strip_prefix(root) else { continue };
        let stored = || {
            let reason = "has been zipped again with compression. Load it in PyTorch and save it with torch.save";
            range.clone().ok_or_else(|| file.unsupported(reason))
        };
        match name {
            "/data.pkl" => pickle = stored()?.start,
            "/byteorder" if file.bytes(stored()?.start, 3, "its byte order")? == b"big" => {
                return Err(file.unsupported("was saved on a big-endian machine. Save it again as safetensors"));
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

/// The bytes that each member of a zip file takes, unless it is compressed.
fn members(file: &InputFile) -> Result<HashMap<String, Option<Range<u64>>>> {
    let malformed = |error| Error::damaged(&file.path, format!("its zip directory is malformed: {error}"));
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipLocator::new()
        .locate_in_reader(file, &mut buffer, file.len)
        .map_err(|_| file.damaged("is truncated: the directory that ends a PyTorch file is missing"))?;
    limits::HEADER_BYTES.check(&file.path, file.len.saturating_sub(archive.directory_offset()))?;
    let (mut members, mut entries) = (HashMap::new(), archive.entries(&mut buffer));
    while let Some(entry) = entries.next_entry().map_err(malformed)? {
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        let (start, end) = archive.get_entry(entry.wayfinder()).map_err(malformed)?.compressed_data_range();
        file.require(start, end.wrapping_sub(start), &name)?;
        members.insert(name, (entry.compression_method() == CompressionMethod::STORE).then_some(start..end));
        limits::TENSORS.check(&file.path, members.len() as u64)?;
    }
    Ok(members)
}

impl ReaderAt for InputFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        ReadAt::read_at(self, offset, buffer)
    }
}
