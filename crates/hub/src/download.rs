//! Fetches one file. It grows as `ETAG.incomplete`, which a later run goes on with, and is renamed once checked.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::cache::{self, Cache};
use crate::client::{Client, Metadata};
use crate::error::{Cause, in_cache};
use crate::names::is_hash;
use crate::{Observer, retry};

const BLOCK_BYTES: usize = 1 << 18;
const SHA256_DIGITS: usize = 64;

/// The blob that holds `file`, downloaded unless another commit or another program has left it.
pub(crate) fn blob(
    client: &Client,
    cache: &Cache,
    commit: &str,
    file: &str,
    observer: &mut dyn Observer,
) -> Result<PathBuf, Cause> {
    let Metadata { etag, size } = retry::retry(observer, |_| client.metadata(commit, file))?;
    let (blob, _lock) = (cache.blob(&etag), cache.lock(&etag)?);
    if blob.metadata().is_ok_and(|found| found.len() == size) {
        return Ok(blob);
    }
    let path = blob.with_extension("incomplete");
    let partial = cache::create(&path).map_err(in_cache(&path))?;
    // Bytes from an earlier run are kept only where a hash can vouch for them.
    let has_hash = is_hash(&etag, SHA256_DIGITS);
    let kept = partial.metadata().map_err(in_cache(&path))?.len();
    let received = if has_hash && kept < size { kept } else { 0 };

    observer.start(file, size);
    let received = Transfer { client, commit, file, size, partial, path: &path, received }.finish(observer)?;
    if received > size || has_hash && !sha256(&path).map_err(in_cache(&path))?.eq_ignore_ascii_case(&etag) {
        fs::remove_file(&path).map_err(in_cache(&path))?;
        return Err(Cause::Damaged(file.into()));
    }
    fs::rename(&path, &blob).map_err(in_cache(&blob))?;
    Ok(blob)
}

struct Transfer<'a> {
    client: &'a Client,
    commit: &'a str,
    file: &'a str,
    size: u64,
    partial: File,
    path: &'a Path,
    received: u64,
}

impl Transfer<'_> {
    /// Connects as often as it takes, so long as the file grows. Gives its length.
    fn finish(mut self, observer: &mut dyn Observer) -> Result<u64, Cause> {
        loop {
            let furthest = self.received;
            retry::retry(observer, |observer| match self.connect(observer) {
                Err(Cause::Cut { .. }) if self.received > furthest => Ok(()),
                other => other,
            })?;
            if self.received >= self.size {
                return self.partial.sync_all().map(|()| self.received).map_err(in_cache(self.path));
            }
        }
    }

    /// Takes what one connection gives.
    fn connect(&mut self, observer: &mut dyn Observer) -> Result<(), Cause> {
        let (mut body, start) = self.client.open(self.commit, self.file, self.received)?;
        self.partial.set_len(start).and_then(|()| self.partial.seek(SeekFrom::End(0))).map_err(in_cache(self.path))?;
        self.received = start;
        let (cut, mut block) = (|reason| Cause::Cut { file: self.file.into(), reason }, vec![0; BLOCK_BYTES]);
        while self.received <= self.size
            && let length @ 1.. = body.read(&mut block).map_err(|error| cut(error.to_string()))?
        {
            self.partial.write_all(&block[..length]).map_err(in_cache(self.path))?;
            self.received += length as u64;
            observer.advance(self.received);
        }
        if self.received < self.size { Err(cut(format!("{} of {} bytes", self.received, self.size))) } else { Ok(()) }
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut block, mut hash) = (File::open(path)?, vec![0; BLOCK_BYTES], Sha256::new());
    while let length @ 1.. = file.read(&mut block)? {
        hash.update(&block[..length]);
    }
    Ok(hex::encode(hash.finalize()))
}
