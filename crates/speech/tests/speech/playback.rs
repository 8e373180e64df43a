//! A recording is heard as a player plays it, or refused by its cause.

use wgc_speech::{Error, SAMPLE_RATE, Speech};

use crate::sound::{amplitude, fixture, hear, noise, samples, wav};
use crate::{Folder, assert_says};

const RISING: [&str; 8] = [
    "rising.m4a",
    "rising.aac",
    "rising.mp3",
    "untagged.mp3",
    "rising.ogg",
    "rising.opus",
    "rising.webm",
    "fragments.m4a",
];

fn with_text(name: &str, bytes: &[u8]) -> Result<Vec<f32>, Error> {
    let folder = Folder::with(&[("clip.txt", "words")]);
    let extension = name.rsplit('.').next().unwrap();
    samples(&Speech::find(&folder.write(&format!("clip.{extension}"), bytes))?.clips()[0])
}

fn seconds(samples: &[f32]) -> f64 {
    samples.len() as f64 / SAMPLE_RATE as f64
}

fn position(bytes: &[u8], marker: &[u8]) -> usize {
    bytes.windows(marker.len()).position(|window| window == marker).unwrap()
}

/// `rising.m4a` with other edits, each as milliseconds and a start in samples. They take the place of its `udta`.
fn edited(edits: &[(u32, i32)]) -> Vec<u8> {
    let mut bytes = fixture("rising.m4a");
    let [track, list, spare] = [b"trak", b"elst", b"udta"].map(|name| position(&bytes, name) - 4);
    let growth = 12 * (edits.len() - 1);
    let number = |bytes: &[u8], at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
    let spare_size = number(&bytes, spare) - growth as u32;
    bytes.splice(spare..spare + 8 + growth, [spare_size.to_be_bytes(), *b"free"].concat());
    let entries = edits.iter().flat_map(|&(length, start)| [length, start.cast_unsigned(), 1 << 16]);
    bytes.splice(list + 12..list + 28, [edits.len() as u32].into_iter().chain(entries).flat_map(u32::to_be_bytes));
    for size in [track, list - 8, list] {
        let grown = number(&bytes, size) + growth as u32;
        bytes[size..size + 4].copy_from_slice(&grown.to_be_bytes());
    }
    bytes
}

#[test]
fn only_what_an_edit_list_keeps_is_heard() {
    let trimmed = with_text("m4a", &fixture("trimmed.m4a")).unwrap();
    assert_eq!(trimmed.len(), SAMPLE_RATE);
    assert!((amplitude(&trimmed, 880.0) - 0.5).abs() < 0.05);

    let two_parts = with_text("m4a", &edited(&[(100, -1), (500, 5024), (250, 21_024)])).unwrap();
    assert_eq!(two_parts.len(), 12_000);
    assert!(amplitude(&two_parts[..8000], 440.0) > 0.45 && amplitude(&two_parts[8000..], 880.0) > 0.45);
    assert_says(with_text("m4a", &edited(&[(500, 8000), (500, 0)])).unwrap_err(), &["goes back", "ffmpeg -i"]);
}

#[test]
fn the_default_track_is_heard_whatever_else_the_file_has() {
    for name in ["second-track.mp4", "second-track.mkv", "hevc.mov", "96k.m4a"] {
        let heard = with_text(name, &fixture(name)).unwrap();
        assert!((0.25..0.33).contains(&seconds(&heard)), "{name}: {}", seconds(&heard));
        assert!((amplitude(&heard, 440.0) - 0.5).abs() < 0.05, "{name}: {}", amplitude(&heard, 440.0));
    }
}

#[test]
fn rf64_has_its_length_in_a_chunk_of_its_own() {
    let sound = noise(1, 3000);
    let rf64 = |length: u64| {
        let mut bytes = wav(SAMPLE_RATE, &[&sound]);
        bytes[52..56].fill(0xFF);
        let sizes = [0, length, length / 4].map(u64::to_le_bytes).concat();
        [b"RF64\xFF\xFF\xFF\xFFWAVEds64\x1C\0\0\0", &sizes[..], &[0; 4], &bytes[12..]].concat()
    };
    assert_eq!(with_text("wav", &[&rf64(12_000)[..], b"LIST\x04\0\0\0INFO"].concat()).unwrap(), sound);
    assert_says(with_text("wav", &rf64(6_400_000_000)).unwrap_err(), &["0.2 s of the 100000.0 s"]);
}

#[test]
fn half_of_a_file_is_heard_but_not_held_to_the_whole_text() {
    for name in RISING {
        let whole = fixture(name);
        assert!((3.0..3.25).contains(&seconds(&with_text(name, &whole).unwrap())), "{name}");
        // Vorbis starts with kilobytes of tables.
        let part = &whole[..if name == "rising.ogg" { whole.len() * 7 / 8 } else { whole.len() / 2 }];
        assert!((0.5..2.5).contains(&seconds(&hear(part))), "{name}: {}", seconds(&hear(part)));
        assert_says(with_text(name, part).unwrap_err(), &["its text will not fit"]);
    }
    let index_last = fixture("aac.m4a");
    assert_says(with_text("m4a", &index_last[..1500]).unwrap_err(), &["lacks its index", "cut short"]);
}

#[test]
fn tags_at_the_end_and_an_unmarked_last_page_are_no_cut() {
    for name in ["untagged.mp3", "rising.aac", "tone.flac"] {
        let tagged = [&fixture(name)[..], b"TAG", &[b' '; 124], &[0xFF]].concat();
        assert_eq!(with_text(name, &tagged).unwrap(), hear(&fixture(name)), "{name}");
    }
    let whole = fixture("rising.opus");
    let last_page = whole.windows(4).rposition(|window| window == b"OggS").unwrap();
    assert!((2.7..3.0).contains(&seconds(&with_text("opus", &whole[..last_page]).unwrap())));
}

#[test]
fn a_bad_packet_is_skipped_and_many_are_refused() {
    for name in ["rising.m4a", "rising.aac", "rising.mp3", "rising.opus"] {
        let mut bytes = fixture(name);
        let (whole, middle) = (seconds(&hear(&bytes)), bytes.len() / 2);
        // One packet's worth: an MP3 frame has 72 bytes here, and starts with its marker.
        let frame = || (middle + position(&bytes[middle..], b"\xFF\xE3"), 72);
        let (start, length) = if name == "rising.mp3" { frame() } else { (middle, 200) };
        bytes[start..start + length].fill(0);
        let heard = with_text(name, &bytes).unwrap();
        assert!((0.01..0.45).contains(&(whole - seconds(&heard))), "{name}: {}", seconds(&heard));
        assert!(amplitude(&heard[heard.len() - 12_000..], 880.0) > 0.4, "{name}");
    }
    for name in ["rising.m4a", "rising.opus"] {
        let mut bytes = fixture(name);
        let middle = bytes.len() / 2;
        bytes[middle..middle * 3 / 2].fill(0);
        assert_says(with_text(name, &bytes).unwrap_err(), &["s of it cannot be decoded, the first at 1."]);
    }
    // Out of step, a reader passes over a second of these frames, as ffmpeg does.
    let mut bytes = fixture("rising.mp3");
    let middle = bytes.len() / 2;
    bytes[middle..middle + 200].fill(0);
    assert_says(with_text("mp3", &bytes).unwrap_err(), &["2.0 s of the 3.0 s"]);
}

#[test]
fn a_fragment_that_lacks_the_fields_it_announces_is_an_error() {
    let mut bytes = fixture("fragments.m4a");
    let flags = bytes.windows(4).rposition(|window| window == b"trun").unwrap() + 7;
    bytes[flags] = 0xF4;
    assert_says(with_text("m4a", &bytes).unwrap_err(), &["cannot be decoded past 3."]);
}

#[test]
fn a_codec_that_is_not_decoded_is_named_with_a_command() {
    // The AAC configuration now says SBR over AAC-LC, at twice the rate.
    let mut he_aac = fixture("aac.m4a");
    let at = position(&he_aac, b"\x13\x88\x56\xE5");
    he_aac[at..at + 5].copy_from_slice(b"\x2B\x8A\x08\x00\x00");
    for (bytes, codec) in [(he_aac, "HE-AAC"), (fixture("ac3.mp4"), "AC-3"), (b"#!AMR\n<".to_vec(), "AMR")] {
        let folder = Folder::with(&[("it's a.wav", "taken")]);
        let path = folder.write("it's a.m4a", bytes);
        let message = Speech::find(&path).unwrap().clips()[0].check().unwrap_err().to_string();
        assert_says(&message, &[&format!("does not decode {codec}.")]);
        let command = shlex::split(&message[message.find("ffmpeg").unwrap()..]).unwrap();
        let converted = path.with_extension("1.wav");
        assert_eq!(command, ["ffmpeg", "-i", path.to_str().unwrap(), "-vn", converted.to_str().unwrap()]);
    }
}

#[test]
fn what_is_not_audio_is_not_searched_for_audio() {
    for inside in ["tone.flac", "rising.mp3", "rising.aac", "rising.ogg"].map(fixture) {
        assert_says(with_text("wav", &[b"some other file", &inside[..]].concat()).unwrap_err(), &["not audio"]);
        assert_says(with_text("mp3", &[b"PK\x03\x04", &inside[..]].concat()).unwrap_err(), &["zip archive"]);
    }
    // A stream that was recorded from its middle is audio all the same.
    assert!((2.7..3.2).contains(&seconds(&with_text("mp3", &fixture("untagged.mp3")[100..]).unwrap())));
}

#[test]
fn a_segment_of_any_format_is_that_part_of_the_whole() {
    for name in RISING {
        let folder =
            Folder::with(&[("m.json", &format!(r#"{{"audio_filepath": "{name}", "offset": 1.75, "duration": 1}}"#))]);
        folder.write(name, fixture(name));
        let (segment, whole) = (samples(&folder.find().unwrap().clips()[0]).unwrap(), hear(&fixture(name)));
        assert_eq!(segment.len(), SAMPLE_RATE, "{name}");
        // The resampler rings at the cuts.
        let errors = segment.iter().zip(&whole[28_000..]).skip(400).take(15_200).map(|(a, b)| (a - b).abs());
        let error = errors.fold(0.0, f32::max);
        assert!(error < 0.02, "{name}: {error}");
    }
}
