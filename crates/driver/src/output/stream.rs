//! Computes and writes blocks on all cores. Each block's offset is fixed, so the bytes do not depend on the order.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use crc32fast::Hasher;
use positioned_io::{RandomAccessFile, WriteAt};
use rayon::prelude::*;
use wgc_emitters::{Block, Contents, File, Files};

use super::manifest::Digest;
use crate::{Error, Progress, Result};

/// Past this, the disk or the page cache is the limit, and more threads only hold more blocks.
const MAX_THREADS: usize = 16;

/// Writes `files` under `root`, and gives their digests. Errors name their places under `shown_root`.
pub(super) fn write_files<'f>(
    files: &'f Files,
    root: &Path,
    shown_root: &Path,
    progress: &dyn Progress,
) -> Result<HashMap<&'f str, Digest>> {
    let (mut handles, mut sources, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for (name, file) in files.iter() {
        let (path, shown) = (root.join(name), shown_root.join(name));
        fs::create_dir_all(path.parent().unwrap_or(root)).map_err(Error::write(&shown))?;
        match file {
            File::Own(contents) => {
                let handle = fs::File::create_new(&path);
                // Writes to one file take turns, and each is shorter if its space is there. It is only a hint.
                #[cfg(target_os = "linux")]
                if let Ok(file) = &handle {
                    _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, contents.len());
                }
                let handle = handle.and_then(RandomAccessFile::try_new);
                handles.push((name, handle.map_err(Error::write(&shown))?, shown));
                sources.push(contents);
            }
            File::SameAs(original) => links.push((name, original, path, shown)),
            _ => return Err(Error::Refused(format!("{name} is of a kind that wgc cannot write"))),
        }
    }
    let checksums = for_each_block(&sources, &|index, offset, bytes| {
        let ((_, handle, shown), mut checksum) = (&handles[index], Hasher::new());
        WriteAt::write_all_at(&mut &*handle, offset, bytes).map_err(Error::write(shown))?;
        checksum.update(bytes);
        progress.step(bytes.len() as u64).map(|()| (index, checksum))
    })?;
    let mut whole = vec![Hasher::new(); sources.len()];
    checksums.iter().for_each(|(index, block)| whole[*index].combine(block));
    let each = handles.iter().zip(sources).zip(whole);
    let mut digests: HashMap<_, _> = each
        .map(|(((name, ..), source), crc)| (*name, Digest { bytes: source.len(), crc32: crc.finalize() }))
        .collect();
    for (name, original, path, shown) in links {
        let source = root.join(original);
        fs::hard_link(&source, &path).or_else(|_| fs::copy(&source, &path).map(drop)).map_err(Error::write(&shown))?;
        digests.insert(name, digests.get(original.as_str()).copied().unwrap_or_default());
    }
    Ok(digests)
}

type Sink<'a, T> = dyn Fn(usize, u64, &[u8]) -> Result<T> + Sync + 'a;

/// Gives `sink` each block of each of `sources`: that source's index, the block's offset and its bytes.
/// Its answers come back in order.
pub(super) fn for_each_block<T: Send>(sources: &[&Contents], sink: &Sink<T>) -> Result<Vec<T>> {
    let each_source = sources.iter().enumerate();
    let blocks: Vec<(usize, Block)> =
        each_source.flat_map(|(index, source)| source.blocks().map(move |block| (index, block))).collect();
    let threads = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(MAX_THREADS));
    let compute = |scratch: &mut Vec<f32>, (turn, (index, block)): (usize, &(usize, Block))| {
        Ok((turn, sink(*index, block.offset(), block.bytes(scratch)?)?))
    };
    // The bridge hands out blocks in order, so the parts of a weight that share a search are computed together.
    let all = || blocks.iter().enumerate().par_bridge().map_init(Vec::new, compute).collect::<Result<Vec<_>>>();
    let mut answers = threads.build().expect("the system can start threads").install(all)?;
    answers.sort_by_key(|(turn, _)| *turn);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}
