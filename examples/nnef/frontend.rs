//! Reads a folder of NNEF tensor files that are named after Whisper's weights, such as `encoder.conv1.weight.dat`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use wgc::ir::{Constant, Leaf, LeafError};
use wgc::{Checkpoint, Frontend, InputError};

const HEADER_BYTES: usize = 128;

pub struct NnefTensors;

impl Frontend for NnefTensors {
    fn description(&self) -> &str {
        "a folder of NNEF tensors"
    }

    fn open(&self, path: &Path) -> wgc::Result<Option<Checkpoint>> {
        if !path.join("encoder.conv1.weight.dat").is_file() {
            return Ok(None);
        }
        let mut tensors = Vec::new();
        for entry in path.read_dir().map_err(InputError::io(path))? {
            let file = entry.map_err(InputError::io(path))?.path();
            if let Some(name) = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".dat")) {
                tensors.push((name.to_owned(), tensor(&file, name)?));
            }
        }
        wgc::assemble("nnef", path, tensors).map(Some)
    }
}

/// Reads the header. The data is read when wgc needs it.
fn tensor(path: &Path, name: &str) -> Result<Constant, InputError> {
    let mut header = [0; HEADER_BYTES];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut header).and_then(|()| file.metadata()));
    let length = read.map_err(InputError::io(path))?.len() as usize;
    let fields: Vec<usize> = header.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) as usize).collect();
    let (rank, bits, kind) = (fields[2], fields[11], fields[12]);
    if header[..2] != [0x4e, 0xef] || rank > 8 || (bits, kind) != (32, 0) {
        return Err(InputError::unsupported(path, "is not an NNEF tensor of f32"));
    }
    let shape = &fields[3..][..rank];
    if shape.iter().try_fold(4_usize, |bytes, &extent| bytes.checked_mul(extent)) != Some(length - HEADER_BYTES) {
        return Err(InputError::damaged(path, "has another size than its header says"));
    }
    Ok(Constant::lazy(&path.to_string_lossy(), name, shape, Data(path.into())))
}

struct Data(PathBuf);

impl Leaf for Data {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let (mut file, mut bytes) = (File::open(&self.0)?, vec![0; size_of_val(out)]);
        file.seek(SeekFrom::Start((HEADER_BYTES + bytes.len() / rows.len() * rows.start) as u64))?;
        file.read_exact(&mut bytes)?;
        out.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = f32::from_le_bytes(bytes));
        Ok(())
    }
}
