//! The true lengths of a WAV: one that was written to a pipe has none, and RF64 keeps them in a chunk of its own.

use super::patched::Patched;

/// What the decoder takes for "until the end".
const UNKNOWN: u32 = u32::MAX;
const RIFF_LENGTH: usize = 4;
const FIRST_CHUNK: usize = 12;
/// Where the `ds64` chunk has the length of the samples.
const DS64_DATA_LENGTH: usize = 8;

pub(super) fn is_wav(head: &[u8]) -> bool {
    matches!(head.first_chunk(), Some(b"RIFF" | b"RF64" | b"BW64")) && head.get(8..FIRST_CHUNK) == Some(b"WAVE")
}

/// Shows `file`, which starts with `head`, as a plain WAV. If its samples are too many for that to count, this gives
/// their length in seconds.
pub(super) fn mend(head: &[u8], file: &mut Patched) -> Option<f64> {
    file.patches.extend([(0, *b"RIFF"), (RIFF_LENGTH as u64, UNKNOWN.to_le_bytes())]);
    let (start, stated) = chunk(head, b"data")?;
    let is_finished = number(head, RIFF_LENGTH).is_some_and(|riff| u64::from(riff) + 8 == file.size);
    let long = chunk(head, b"ds64").and_then(|(at, _)| head.get(at + DS64_DATA_LENGTH..)?.first_chunk());
    let length = match (long.map(|&bytes| u64::from_le_bytes(bytes)), stated) {
        (Some(length), _) if ![0, u64::MAX].contains(&length) => length,
        // Recorders guess nothing, or about the most that fits in 31 or 32 bits.
        (_, 0 | 0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..) if !is_finished => file.size.saturating_sub(start as u64),
        _ => stated.into(),
    };
    file.patches.push((start as u64 - 4, u32::try_from(length).unwrap_or(UNKNOWN).to_le_bytes()));
    if length < UNKNOWN.into() {
        return None;
    }
    // The chunks that follow are not samples.
    file.size = file.size.min(length.saturating_add(start as u64));
    let bytes_a_second = number(head, chunk(head, b"fmt ")?.0 + 8).filter(|&bytes| bytes > 0)?;
    Some(length as f64 / f64::from(bytes_a_second))
}

/// Where a chunk's content starts, and its stated length.
fn chunk(head: &[u8], name: &[u8; 4]) -> Option<(usize, u32)> {
    let mut at = FIRST_CHUNK;
    loop {
        let length = number(head.get(at..)?, 4)?;
        if head[at..].starts_with(name) {
            return Some((at + 8, length));
        }
        at = (at + 8).checked_add(length.checked_next_multiple_of(2)? as usize)?;
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
