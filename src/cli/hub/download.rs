//! Fetches one file. It grows as `ETAG.incomplete`, which a later run goes on with, and is renamed once checked.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};

use super::cache::{self, Cache};
use super::client::{Client, Metadata};
use super::error::{Cause, in_cache};
use super::names::is_hash;
use crate::cli::console::{self, printable};

const BLOCK_BYTES: usize = 1 << 18;
const SHA256_DIGITS: usize = 64;
/// In a log, only a download this large gets a line.
const NOTABLE_BYTES: u64 = 10 << 20;

/// The blob that holds `file`, downloaded unless another commit or another program has left it.
pub(super) fn blob(client: &Client, cache: &Cache, commit: &str, file: &str, quiet: bool) -> Result<PathBuf, Cause> {
    let Metadata { etag, size } = client.metadata(commit, file)?;
    let (blob, _lock) = (cache.blob(&etag), cache.lock(&etag)?);
    if blob.metadata().is_ok_and(|found| found.len() == size) {
        return Ok(blob);
    }
    let path = blob.with_extension("incomplete");
    let mut partial = cache::create(&path).map_err(in_cache(&path))?;
    // Bytes from an earlier run are kept only where a hash can vouch for them.
    let has_hash = is_hash(&etag, SHA256_DIGITS);
    let kept = partial.metadata().map_err(in_cache(&path))?.len();
    let (body, start) = client.open(commit, file, if has_hash && kept < size { kept } else { 0 })?;
    partial.set_len(start).and_then(|()| partial.seek(SeekFrom::End(0))).map_err(in_cache(&path))?;

    let body = progress(file, size, quiet).with_position(start).wrap_read(body);
    let cut = |reason: String| Cause::Cut { file: file.into(), reason };
    let received = start + copy(body, &mut partial, &path, cut)?;
    if received < size {
        return Err(cut(format!("{received} of {size} bytes")));
    }
    partial.sync_all().map_err(in_cache(&path))?;
    drop(partial);
    if received > size || has_hash && !sha256(&path).map_err(in_cache(&path))?.eq_ignore_ascii_case(&etag) {
        fs::remove_file(&path).map_err(in_cache(&path))?;
        return Err(Cause::Damaged(file.into()));
    }
    fs::rename(&path, &blob).map_err(in_cache(&blob))?;
    Ok(blob)
}

/// `io::copy`, but telling the network's failures from the disk's.
fn copy(mut body: impl Read, to: &mut File, path: &Path, cut: impl Fn(String) -> Cause) -> Result<u64, Cause> {
    let (mut block, mut copied) = (vec![0; BLOCK_BYTES], 0);
    loop {
        let length = body.read(&mut block).map_err(|error| cut(error.to_string()))?;
        if length == 0 {
            return Ok(copied);
        }
        to.write_all(&block[..length]).map_err(in_cache(path))?;
        copied += length as u64;
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut block, mut hash) = (File::open(path)?, vec![0; BLOCK_BYTES], Sha256::new());
    while let length @ 1.. = file.read(&mut block)? {
        hash.update(&block[..length]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn progress(file: &str, size: u64, quiet: bool) -> ProgressBar {
    if quiet || !io::stderr().is_terminal() {
        if !quiet && size >= NOTABLE_BYTES {
            _ = writeln!(io::stderr(), "downloading {} ({})", printable(file), console::size(size));
        }
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
    );
    let bar = ProgressBar::new(size).with_style(style.expect("the template is valid"));
    bar.with_message(printable(file)).with_finish(ProgressFinish::AndClear)
}
