//! Which of a Parquet file's columns hold the audio, its name, its text and its split.

use parquet::basic::{ConvertedType, Type};
use parquet::schema::types::SchemaDescriptor;

use crate::columns::{self, Texts};

/// Indices among the leaves of the schema.
pub(super) struct Leaves {
    pub audio: Option<usize>,
    pub name: Option<usize>,
    pub text: Option<usize>,
    pub split: Option<usize>,
}

impl Leaves {
    /// Fails with the cause if the schema is ambiguous.
    pub fn of(schema: &SchemaDescriptor, texts: Texts) -> Result<Self, String> {
        let path = |leaf: usize| schema.columns()[leaf].path().parts();
        let is_single = |&leaf: &usize| {
            let column = &schema.columns()[leaf];
            column.physical_type() == Type::BYTE_ARRAY && column.max_rep_level() == 0
        };
        let leaves = || (0..schema.num_columns()).filter(is_single);
        let is_string = |leaf: usize| schema.columns()[leaf].converted_type() == ConvertedType::UTF8;

        // Hugging Face keeps a recording, or a picture, as a struct of `bytes` and `path`.
        let is_media = |&leaf: &usize| match path(leaf) {
            [column, field] => field == "bytes" && column != "image",
            [column] => !is_string(leaf) && ["audio", "audio_bytes", "bytes", "wav"].contains(&column.as_str()),
            _ => false,
        };
        let media: Vec<_> = leaves().filter(is_media).collect();
        let audio = media.iter().copied().find(|&leaf| path(leaf)[0] == "audio");
        if let (None, &[a, b, ..]) = (audio, &media[..]) {
            let (a, b) = (&path(a)[0], &path(b)[0]);
            return Err(format!("either of the columns `{a}` and `{b}` could be the audio. Rename one to `audio`"));
        }
        let audio = audio.or(media.first().copied());
        let is_array =
            |leaf: &usize| matches!(path(*leaf), [column, field, ..] if column == "audio" && field == "array");
        if audio.is_none() && (0..schema.num_columns()).any(|leaf| is_array(&leaf)) {
            let advice = "Write it again after `cast_column(\"audio\", datasets.Audio())`";
            return Err(format!("its audio is arrays of numbers, and wgc reads encoded files. {advice}"));
        }

        let plain: Vec<_> = leaves().filter(|&leaf| path(leaf).len() == 1 && Some(leaf) != audio).collect();
        let names: Vec<_> = plain.iter().map(|&leaf| path(leaf)[0].clone()).collect();
        let leaf = |column: Option<usize>| column.map(|column| plain[column]);
        let is_own_path = |&leaf: &usize| audio.is_some_and(|audio| path(leaf) == [&path(audio)[0], "path"]);
        let name = leaves().find(is_own_path).or(leaf(columns::clip(&names)?));
        let is_read = texts != Texts::Ignored && (audio.is_some() || name.is_some());
        let text = if is_read { leaf(columns::text(&names)?) } else { None };
        Ok(Self { audio, name, text, split: leaf(columns::named(&names, &["split"])?) })
    }
}
