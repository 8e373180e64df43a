//! What Symphonia leaves out of an MP4: which track a player plays, and which parts of it.
//!
//! Symphonia also refuses a whole file for a video track that it does not understand, so the other tracks are hidden.

use std::io;

use super::patched::Patched;
use super::{Fault, Span};

/// At one level. A day of one-second fragments has fewer.
const MAX_BOXES: usize = 1 << 18;
const MAX_TRACKS: usize = 256;
/// Of one box's content. It is enough for 50,000 edits.
const MAX_READ_BYTES: u64 = 1 << 20;
/// The media time of an edit that only waits.
const EMPTY_EDIT: i64 = -1;
const NORMAL_SPEED: u64 = 1 << 16;

pub(super) struct Movie {
    /// The parts of the track that are played, in order, if it has an edit list.
    pub edits: Option<Vec<Span>>,
    /// The four letters that name the track's codec.
    pub codec: String,
    /// Whether the file ends within its samples, or within a fragment's header.
    pub is_cut: bool,
}

pub(super) fn is_mp4(head: &[u8]) -> bool {
    head.get(4..8) == Some(b"ftyp")
}

/// Leaves `file` with one track: the first enabled audio track, or else the first audio track.
pub(super) fn choose_track(file: &mut Patched) -> Result<Movie, Fault> {
    let root = Mp4Box { name: [0; 4], start: 0, content: 0, end: file.size };
    let (whole, cut): (Vec<_>, Vec<_>) = root.all_children(file)?.into_iter().partition(|child| child.end <= root.end);
    let movie = whole.iter().find(|child| child.name == *b"moov").ok_or(Fault::NoIndex)?;
    let is_cut = cut.iter().any(|child| matches!(&child.name, b"mdat" | b"moof"));
    let tracks = movie.children(file, b"trak")?;
    if tracks.len() > MAX_TRACKS {
        return Err(Fault::Unsupported(format!("an MP4 of over {MAX_TRACKS} tracks")));
    }
    let mut audio = Vec::new();
    for track in &tracks {
        if track.read(file, &[b"mdia", b"hdlr"])?.get(8..12) == Some(b"soun") {
            audio.push((track, track.read(file, &[b"tkhd"])?));
        }
    }
    let enabled = audio.iter().find(|(_, header)| header.get(3).is_some_and(|flags| flags & 1 == 1));
    let (track, header) = enabled.or(audio.first()).ok_or(Fault::NoAudioTrack)?;

    let mut hidden: Vec<_> = tracks.iter().filter(|other| other.start != track.start).copied().collect();
    let fragments = movie.find(file, &[b"mvex"])?;
    for defaults in fragments.map(|fragments| fragments.children(file, b"trex")).transpose()?.unwrap_or_default() {
        if defaults.read(file, &[])?.get(4..8).map(number) != after_dates(header) {
            hidden.push(defaults);
        }
    }

    let movie_scale = after_dates(&movie.read(file, &[b"mvhd"])?);
    let scales = movie_scale.zip(after_dates(&track.read(file, &[b"mdia", b"mdhd"])?));
    let list = track.read(file, &[b"edts", b"elst"])?;
    let mut edits = scales.map(|(movie, media)| edits(&list, movie, media)).transpose()?.unwrap_or_default();
    // The list is written before the fragments, and cannot know their length.
    if let Some(last) = edits.last_mut().filter(|_| fragments.is_some()) {
        last.end = f64::INFINITY;
    }
    let description = track.read(file, &[b"mdia", b"minf", b"stbl", b"stsd"])?;
    let codec = description.get(12..16).unwrap_or_default().escape_ascii().to_string();
    file.patches.extend(hidden.iter().map(|hidden| (hidden.start + 4, *b"free")));
    file.is_stream = is_cut;
    Ok(Movie { edits: Some(edits).filter(|edits| !edits.is_empty()), codec, is_cut })
}

/// ISO 14496-12, section 8.6.6. An edit's length is in the movie's ticks, and its start in the track's.
fn edits(list: &[u8], movie_scale: u64, media_scale: u64) -> Result<Vec<Span>, Fault> {
    let (Some(&version), Some(count)) = (list.first(), list.get(4..8)) else { return Ok(Vec::new()) };
    let width = if version == 1 { 8 } else { 4 };
    let mut edits: Vec<Span> = Vec::new();
    for entry in list[8..].chunks_exact(2 * width + 4).take(number(count) as usize) {
        let [length, start, speed] = [&entry[..width], &entry[width..2 * width], &entry[2 * width..]].map(number);
        let start = if version == 1 { start.cast_signed() } else { (start as u32).cast_signed().into() };
        if start == EMPTY_EDIT || length == 0 && number(count) > 1 && !edits.is_empty() {
            continue;
        }
        let start = start as f64 / media_scale as f64;
        let end = if length == 0 { f64::INFINITY } else { start + length as f64 / movie_scale as f64 };
        // The two scales round differently, so edits that abut may overlap by a tick.
        let previous_end = edits.last().map_or(0.0, |previous| previous.end);
        let is_plain = speed == NORMAL_SPEED && start + 1.0 / movie_scale as f64 >= previous_end;
        let edit = Span::new(start.max(previous_end), end).filter(|_| is_plain);
        edits.push(edit.ok_or_else(|| Fault::Unsupported("an edit list that goes back or changes the speed".into()))?);
    }
    Ok(edits)
}

/// The field that follows a header's two dates: the track's id in `tkhd`, and ticks a second in `mvhd` and `mdhd`.
fn after_dates(header: &[u8]) -> Option<u64> {
    let at = if *header.first()? == 1 { 20 } else { 12 };
    header.get(at..at + 4).map(number).filter(|&number| number > 0)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[derive(Clone, Copy)]
struct Mp4Box {
    name: [u8; 4],
    start: u64,
    content: u64,
    end: u64,
}

impl Mp4Box {
    /// Nothing if no box starts there. One of no stated size ends at `limit`.
    fn at(file: &mut Patched, start: u64, limit: u64) -> io::Result<Option<Self>> {
        let header = file.bytes_at(start, 16)?;
        let Some(&[_, _, _, _, a, b, c, d]) = header.first_chunk() else { return Ok(None) };
        let (content, end) = match number(&header[..4]) {
            0 => (start + 8, limit),
            1 => (start + 16, start.saturating_add(number(&header[8..]))),
            size => (start + 8, start + size),
        };
        Ok((content <= end && content <= limit).then_some(Self { name: [a, b, c, d], start, content, end }))
    }

    /// The last may reach past this box's end.
    fn all_children(self, file: &mut Patched) -> io::Result<Vec<Self>> {
        let (mut children, mut next) = (Vec::new(), self.content);
        while next < self.end && children.len() < MAX_BOXES {
            let Some(child) = Self::at(file, next, self.end)? else { break };
            children.push(child);
            next = child.end;
        }
        Ok(children)
    }

    fn children(self, file: &mut Patched, name: &[u8; 4]) -> io::Result<Vec<Self>> {
        Ok(self.all_children(file)?.into_iter().filter(|child| child.name == *name && child.end <= self.end).collect())
    }

    fn find(self, file: &mut Patched, path: &[&[u8; 4]]) -> io::Result<Option<Self>> {
        let Some((name, rest)) = path.split_first() else { return Ok(Some(self)) };
        self.children(file, name)?.first().map_or(Ok(None), |child| child.find(file, rest))
    }

    /// The content of the box at `path` below this one, which is empty if there is none.
    fn read(self, file: &mut Patched, path: &[&[u8; 4]]) -> io::Result<Vec<u8>> {
        let Some(found) = self.find(file, path)? else { return Ok(Vec::new()) };
        file.bytes_at(found.content, MAX_READ_BYTES.min(found.end - found.content))
    }
}
