//! Computes and writes blocks on all cores. Each block's offset is fixed, so the bytes do not depend on the order.

use std::fs;
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use positioned_io::{RandomAccessFile, WriteAt};
use wgc_emitters::{Block, Contents, File, Files};

use super::Progress;
use crate::{Error, Result};

/// Past this, the disk or the page cache is the limit, and more threads only hold more blocks.
const MAX_THREADS: usize = 16;

/// Writes `files` under `root`. Errors name their places under `shown_root`.
pub(super) fn write_files(files: &Files, root: &Path, shown_root: &Path, progress: &Progress) -> Result<()> {
    let (mut handles, mut sources, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for (name, file) in files.iter() {
        let (path, shown) = (root.join(name), shown_root.join(name));
        fs::create_dir_all(path.parent().unwrap_or(root)).map_err(Error::write(&shown))?;
        match file {
            File::Own(contents) => {
                let handle = fs::File::create_new(&path).and_then(RandomAccessFile::try_new);
                handles.push((handle.map_err(Error::write(&shown))?, shown));
                sources.push(contents);
            }
            File::SameAs(original) => links.push((root.join(original), path, shown)),
            _ => return Err(Error::Refused(format!("{name} is of a kind that wgc cannot write"))),
        }
    }
    for_each_block(&sources, &|index, offset, bytes| {
        let (handle, shown) = &handles[index];
        WriteAt::write_all_at(&mut &*handle, offset, bytes).map_err(Error::write(shown))?;
        progress(bytes.len() as u64)
    })?;
    for (original, path, shown) in links {
        fs::hard_link(&original, &path)
            .or_else(|_| fs::copy(&original, &path).map(drop))
            .map_err(Error::write(&shown))?;
    }
    Ok(())
}

type Sink<'a> = dyn Fn(usize, u64, &[u8]) -> Result<()> + Sync + 'a;

/// Gives `sink` each block of each of `sources`: that source's index, the block's offset and its bytes.
pub(super) fn for_each_block(sources: &[&Contents], sink: &Sink) -> Result<()> {
    let each_source = sources.iter().enumerate();
    let blocks: Vec<(usize, Block)> =
        each_source.flat_map(|(index, source)| source.blocks().map(move |block| (index, block))).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let mut scratch = Vec::new();
        loop {
            let turn = next.fetch_add(1, Ordering::Relaxed);
            let (index, block) = blocks.get(turn)?;
            if let Err(error) =
                block.bytes(&mut scratch).map_err(Error::from).and_then(|bytes| sink(*index, block.offset(), bytes))
            {
                next.store(blocks.len(), Ordering::Relaxed);
                return Some((turn, error));
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let own = work();
        others
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain([own])
            .collect()
    });
    // Every block before a failed one was tried, so the earliest failure is the same on any number of cores.
    failures.into_iter().flatten().min_by_key(|(turn, _)| *turn).map_or(Ok(()), |(_, error)| Err(error))
}
