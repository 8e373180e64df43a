//! Mends the header of a WAV whose recorder wrote to a pipe, and so could not go back to fill in the lengths.

use std::io::{self, Cursor, Read};

use symphonia::core::io::{MediaSource, ReadOnlySource};

/// What the decoder takes for "until the end".
const UNKNOWN: u32 = u32::MAX;
const RIFF_LENGTH: usize = 4;
const FIRST_CHUNK: usize = 12;

pub(super) fn is_wav(head: &[u8]) -> bool {
    head.starts_with(b"RIFF") && head.get(8..FIRST_CHUNK) == Some(b"WAVE")
}

/// The file with true lengths. `head` has been read from it, and `rest` follows.
pub(super) fn mend(mut head: Vec<u8>, rest: Box<dyn MediaSource>) -> io::Result<Box<dyn MediaSource>> {
    let size = rest.byte_len().ok_or(io::ErrorKind::NotSeekable)?;
    if let Some((at, length)) = data_length(&head) {
        let is_finished = number(&head, RIFF_LENGTH).is_some_and(|riff| u64::from(riff) + 8 == size);
        // Recorders guess nothing, or about the most that fits in 31 or 32 bits.
        if !is_finished && matches!(length, 0 | 0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..) {
            let length = u32::try_from(size.saturating_sub(at as u64 + 4)).unwrap_or(UNKNOWN);
            head[at..][..4].copy_from_slice(&length.to_le_bytes());
        }
    }
    head[RIFF_LENGTH..][..4].copy_from_slice(&UNKNOWN.to_le_bytes());
    Ok(Box::new(ReadOnlySource::new(Cursor::new(head).chain(rest))))
}

/// Where the length of the samples is written, and what it says.
fn data_length(head: &[u8]) -> Option<(usize, u32)> {
    let mut chunk = FIRST_CHUNK;
    loop {
        let length = number(head.get(chunk..)?, 4)?;
        if head[chunk..].starts_with(b"data") {
            return Some((chunk + 4, length));
        }
        chunk = (chunk + 8).checked_add(length.checked_next_multiple_of(2)? as usize)?;
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
