//! Tells a file that was cut short from a whole one by its last bytes, for the formats that may state no length.

/// Before the table of segment lengths, whose own length is the last of these bytes.
const OGG_HEADER_BYTES: usize = 27;

/// Whether another MP3 or AAC frame begins after the last whole one. Tags may follow it, and none starts so.
pub(super) fn ends_within_frame(tail: &[u8], last_packet: &[u8]) -> bool {
    let end = (last_packet.len()..=tail.len()).rev().find(|&end| tail[..end].ends_with(last_packet));
    end.is_some_and(|end| matches!(tail[end..], [0xFF] | [0xFF, 0xE0..=0xFE, ..]))
}

/// Some messengers never mark a voice note's last page as the last, so only part of a page shows a cut.
pub(super) fn ends_within_ogg_page(tail: &[u8]) -> bool {
    let is_whole_page = |page: &[u8]| {
        let (header, rest) = page.split_at_checked(OGG_HEADER_BYTES)?;
        let (lengths, content) = rest.split_at_checked((*header.last()?).into())?;
        Some(lengths.iter().map(|&length| usize::from(length)).sum::<usize>() == content.len())
    };
    !(0..tail.len()).rev().any(|at| tail[at..].starts_with(b"OggS") && is_whole_page(&tail[at..]) == Some(true))
}
