//! Names the files that are mistaken for recordings, and the recordings that wgc does not read.

use super::Fault;

/// Each is an offset, the bytes there, and what they show.
type Signature = (usize, &'static [u8], &'static str);

const NOT_AUDIO: [Signature; 9] = [
    (0, b"PAR1", "a Parquet file"),
    (0, b"ARROW1", "an Arrow file"),
    (0, b"\xFF\xFF\xFF\xFF", "an Arrow file or raw data"),
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"\x1F\x8B\x08", "a gzip archive"),
    (257, b"ustar", "a tar archive"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\xFF\xFE", "UTF-16 text"),
    (0, b"\x89PNG", "a picture"),
];

const UNSUPPORTED: [Signature; 10] = [
    (0, b"#!AMR", "AMR"),
    (0, b"caff", "CAF"),
    (0, b"NIST_1A", "NIST SPHERE"),
    (0, b"\x30\x26\xB2\x75", "WMA"),
    (0, b".snd", "Sun AU"),
    (0, b"riff", "Wave64"),
    (8, b"AVI ", "AVI"),
    (0, b"wvpk", "WavPack"),
    (0, b"\x0B\x77", "AC-3"),
    (28, b"Speex", "Speex"),
];

/// Refuses a file by its first bytes.
pub(super) fn check(head: &[u8]) -> Result<(), Fault> {
    let among = |signatures: &[Signature]| {
        let found = signatures.iter().find(|(at, bytes, _)| head.get(*at..).is_some_and(|it| it.starts_with(bytes)));
        found.map(|&(.., name)| name)
    };
    match (among(&NOT_AUDIO), among(&UNSUPPORTED)) {
        _ if head.is_empty() => Err(Fault::EmptyFile),
        _ if head.starts_with(b"version https://git-lfs") => Err(Fault::LfsPointer),
        (Some(name), _) => Err(Fault::NotAudio(name)),
        (_, Some(name)) => Err(Fault::Unsupported(name.into())),
        (None, None) => Ok(()),
    }
}
