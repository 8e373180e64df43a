//! A file as Symphonia is shown it, with a few fields of its header replaced.

use std::io::{self, Read, Seek, SeekFrom};

use symphonia::core::io::MediaSource;

/// A field's offset in the file, and what it is to say.
pub(super) type Patch = (u64, [u8; 4]);

pub(super) struct Patched {
    source: Box<dyn MediaSource>,
    position: u64,
    /// Reading stops here.
    pub size: u64,
    pub patches: Vec<Patch>,
    /// Symphonia refuses a video file that is shorter than it says, unless it is read as a stream of unknown length.
    pub is_stream: bool,
}

impl Patched {
    pub fn new(mut source: Box<dyn MediaSource>) -> io::Result<Self> {
        let size = source.seek(SeekFrom::End(0))?;
        Ok(Self { source, position: size, size, patches: Vec::new(), is_stream: false })
    }

    /// Up to `limit` bytes.
    pub fn bytes_at(&mut self, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(limit.min(self.size) as usize);
        self.seek(SeekFrom::Start(offset))?;
        self.take(limit).read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl Read for Patched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.by_ref().take(self.size.saturating_sub(self.position)).read(buffer)?;
        for (offset, byte) in self.patches.iter().flat_map(|&(offset, bytes)| (offset..).zip(bytes)) {
            if (self.position..self.position + count as u64).contains(&offset) {
                buffer[(offset - self.position) as usize] = byte;
            }
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Patched {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = if let SeekFrom::End(by) = to { SeekFrom::Start(self.size.saturating_add_signed(by)) } else { to };
        self.source.seek(to).inspect(|&position| self.position = position)
    }
}

impl MediaSource for Patched {
    fn is_seekable(&self) -> bool {
        !self.is_stream
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.size).filter(|_| !self.is_stream)
    }
}
