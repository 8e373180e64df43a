//! Hugging Face data sets, with the audio inside.

use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use wgc_speech::{SAMPLE_RATE, Speech};

use crate::sound::{digests, noise, recording, samples, wav};
use crate::{Folder, assert_says, names, texts};

const AUDIO: &str = "optional group audio { optional binary bytes; optional binary path (STRING); }";

/// Each leaf's values are given in turn, and an empty one is null.
fn file(fields: &str, leaves: &[Vec<Vec<u8>>], group_rows: usize, options: WriterPropertiesBuilder) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message schema {{ {fields} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(options.build())).unwrap();
    for first in (0..leaves[0].len()).step_by(group_rows) {
        let mut group = writer.next_row_group().unwrap();
        for leaf in leaves {
            let mut column = group.next_column().unwrap().unwrap();
            let (rows, typed) = (&leaf[first..leaf.len().min(first + group_rows)], column.typed::<ByteArrayType>());
            let highest = typed.get_descriptor().max_def_level();
            let levels: Vec<_> = rows.iter().map(|value| highest - i16::from(value.is_empty())).collect();
            let values = rows.iter().filter(|value| !value.is_empty()).map(|value| ByteArray::from(value.clone()));
            typed.write_batch(&values.collect::<Vec<_>>(), Some(&levels), None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

fn strings(values: &[&str]) -> Vec<Vec<u8>> {
    values.iter().map(|value| value.as_bytes().to_vec()).collect()
}

fn shard_with(seeds: &[u64], options: WriterPropertiesBuilder) -> Vec<u8> {
    let leaf = |value: fn(u64) -> Vec<u8>| seeds.iter().copied().map(value).collect();
    let leaves =
        [leaf(recording), leaf(|seed| format!("{seed}.wav").into()), leaf(|seed| format!("Text {seed}").into())];
    file(&format!("{AUDIO} optional binary sentence (STRING);"), &leaves, 3, options)
}

fn shard(seeds: &[u64]) -> Vec<u8> {
    shard_with(seeds, WriterProperties::builder().set_compression(Compression::SNAPPY))
}

fn set(shards: &[(&str, &[u64])]) -> Folder {
    let folder = Folder::with(&[]);
    for (name, seeds) in shards {
        folder.write(&format!("{name}.parquet"), shard(seeds));
    }
    folder
}

fn codecs() -> [Compression; 4] {
    [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
    ]
}

#[test]
fn shards_give_the_clips_of_the_plain_folder_however_they_were_written() {
    let folder = Folder::with(&[]);
    for seed in 0..7 {
        folder.write(&format!("{seed}.wav"), recording(seed));
        folder.write(&format!("{seed}.txt"), format!("Text {seed}"));
    }
    let plain = folder.find().unwrap();
    for (codec, version) in codecs()
        .into_iter()
        .flat_map(|codec| [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].map(|version| (codec, version)))
    {
        let options = || {
            WriterProperties::builder().set_compression(codec).set_writer_version(version).set_encoding(Encoding::PLAIN)
        };
        let hub = Folder::with(&[]);
        hub.write("data/test-00000-of-00002.parquet", shard_with(&[6, 0, 3, 5], options()));
        let paged = options().set_dictionary_enabled(false).set_write_batch_size(2).set_data_page_row_count_limit(2);
        hub.write("data/test-00001-of-00002.parquet", shard_with(&[2, 4, 1], paged));
        let speech = hub.find().unwrap();
        assert_eq!((names(&speech), texts(&speech), digests(&speech)), (names(&plain), texts(&plain), digests(&plain)));
        assert_eq!(digests(&speech.sample(3)), digests(&plain.clone().sample(3)));
    }
}

#[test]
fn the_split_is_found_in_each_layout() {
    for [test, more, train] in [
        ["data/test-00000-of-00002", "data/test-00001-of-00002", "data/train-00000-of-00001"],
        ["data/test-00000-of-00002-2a1df7", "data/test-00001-of-00002-9b3c", "data/train-00000-of-00001-77"],
        ["default/test/0000", "default/test/0001", "default/partial-train/0000"],
        ["en/validation-0", "en/validation-1", "en/train.100"],
    ] {
        let folder = set(&[(test, &[1]), (more, &[2]), (train, &[3])]);
        assert_eq!(names(&folder.find().unwrap()), ["1.wav", "2.wav"], "{test}");
        assert_eq!(names(&folder.find_sound().unwrap()), ["3.wav"], "{train}");
    }
    let folder = set(&[("train-00000-of-00002", &[1]), ("train-00001-of-00002", &[2])]);
    folder.write("sample.wav", recording(9));
    let speech = folder.find().unwrap();
    assert_eq!(names(&speech), ["1.wav", "2.wav"]);
    assert_eq!(speech.notes(), ["Took the training split, since there is no test split: train*.parquet"]);
    let named = folder.find_at("train-00001-of-00002.parquet").unwrap();
    assert_eq!(names(&named), ["2.wav"]);
    assert_says(&named.notes()[0], &["one of 2 shards"]);
}

#[test]
fn configs_are_not_pooled() {
    let folder = set(&[("de/test/0000", &[1]), ("en/test/0000", &[2]), ("fr/test/0000", &[3])]);
    assert_says(folder.find().unwrap_err(), &["3 test splits", "de/test/*.parquet, en/test/*.parquet, fr/"]);
    assert_eq!(names(&folder.find_at("en").unwrap()), ["2.wav"]);
}

#[test]
fn rows_may_lack_a_name_a_text_or_their_audio() {
    let fields = format!("{AUDIO} optional binary normalized_text (STRING); optional binary split (STRING);");
    let audio = vec![recording(1), recording(2), vec![], recording(3)];
    let leaves =
        [audio, strings(&[""; 4]), strings(&["One", "", "Three", "Four"]), strings(&["test", "test", "test", "train"])];
    let folder = Folder::with(&[]);
    folder.write("all.parquet", file(&fields, &leaves, 2, WriterProperties::builder()));
    let speech = folder.find().unwrap();
    assert_eq!(names(&speech), ["row 1 of all.parquet", "row 2 of all.parquet", "row 3 of all.parquet"]);
    assert_eq!(texts(&speech), [Some("One"), None, Some("Three")]);
    assert_eq!(samples(&speech.clips()[1]).unwrap(), noise(2, 200));
    assert_says(speech.clips()[2].check().unwrap_err(), &["all.parquet", "row 3", "no audio inside"]);
    assert_eq!(names(&folder.find_sound().unwrap()), ["row 4 of all.parquet"]);
}

#[test]
fn other_schemas_are_read_as_tables_or_explained() {
    let find = |fields: &str, leaves: &[&str]| {
        let folder = Folder::with(&[("a.wav", "")]);
        let leaves: Vec<_> = leaves.iter().map(|leaf| strings(&[leaf])).collect();
        Speech::find(&folder.write("set.parquet", file(fields, &leaves, 1, WriterProperties::builder())))
    };
    let string = |name: &str| format!("optional binary {name} (STRING);");
    assert_eq!(texts(&find(&(string("file_name") + &string("text")), &["a.wav", "One"]).unwrap()), [Some("One")]);
    assert_says(find(&string("text"), &["One"]).unwrap_err(), &["has no clips", "a column of audio"]);
    let unknown = find(&format!("{AUDIO} {}", string("words")), &["x", "a.wav", "One"]).unwrap();
    assert_says(&unknown.warnings()[0], &["No texts", "audio, words"]);
    let two = format!("{AUDIO} {} {}", string("text"), string("sentence"));
    assert_says(find(&two, &["x", "a.wav", "One", "Two"]).unwrap_err(), &["`text` and `sentence`"]);
}

#[test]
fn a_page_too_large_to_hold_gives_the_same_recordings() {
    // Noise stays as it is, and its repeats become copies of several lengths and distances.
    let sound = |seed: u64| [noise(seed, 3000), noise(seed, 300).repeat(40), vec![0.25; 150_000]].concat();
    let seeds: Vec<_> = (0..40).map(|row| (row % 7 != 3).then_some(if row % 11 == 10 { 0 } else { row })).collect();
    let audio = seeds.iter().map(|seed| seed.map_or(vec![], |seed| wav(SAMPLE_RATE, &[&sound(seed)]))).collect();
    let leaves = [audio, strings(&[""; 40])];
    let kinds =
        [(WriterVersion::PARQUET_1_0, false), (WriterVersion::PARQUET_2_0, true), (WriterVersion::PARQUET_1_0, true)];
    // Gzip is left out, since its small pages are read in this way too.
    for (codec, (version, has_dictionary)) in codecs().into_iter().zip(kinds) {
        let options = WriterProperties::builder()
            .set_compression(codec)
            .set_writer_version(version)
            .set_encoding(Encoding::PLAIN);
        let options = options.set_dictionary_enabled(has_dictionary).set_dictionary_page_size_limit(1 << 30);
        let folder = Folder::with(&[]);
        folder.write("set.parquet", file(AUDIO, &leaves, 40, options.set_data_page_size_limit(1 << 30)));
        let speech = folder.find().unwrap();
        for row in [0, 3, 4, 21, 38, 39] {
            assert_eq!(samples(&speech.clips()[row]).ok(), seeds[row].map(sound), "{codec}, row {row}");
        }
    }
}

#[test]
fn a_delta_encoding_is_refused_by_name() {
    let options = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let error = Speech::find(&Folder::with(&[]).write("set.parquet", shard_with(&[1], options))).unwrap_err();
    assert_says(error, &["delta encoding", "write_table"]);
}

#[test]
fn what_is_too_large_is_refused() {
    let fields = "optional binary audio; optional binary text (STRING);";
    let options = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let long = file(fields, &[vec![vec![1]], vec![vec![b'a'; 17 << 20]]], 1, options);
    let error = Speech::find(&Folder::with(&[]).write("set.parquet", long)).unwrap_err();
    assert_says(error, &["a page of text claims 18 MiB", "row_group_size"]);

    let mut bytes = shard(&[1]);
    let end = bytes.len();
    bytes[end - 8..end - 4].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert_says(Speech::find(&Folder::with(&[]).write("set.parquet", bytes)).unwrap_err(), &["footer claims 1024 MiB"]);
}

#[test]
fn a_footer_is_not_believed_about_its_lists() {
    let find = |bytes| Speech::find(&Folder::with(&[]).write("set.parquet", bytes)).unwrap_err();
    // The version, and then a schema that claims 2²¹ fields.
    let footer = [0x15, 2, 0x19, 0xFC, 0x80, 0x80, 0x80, 1];
    assert_says(find([b"PAR1", &footer[..], &[8, 0, 0, 0], b"PAR1"].concat()), &["damaged", "claims 2097152 items"]);
    let fields: String = (0..1000).map(|number| format!("optional binary column{number};")).collect();
    let wide = file(&fields, &vec![vec![]; 1000], 1, WriterProperties::builder());
    assert_says(find(wide), &["1001 fields", "fewer columns"]);
}

#[test]
fn a_damaged_length_before_a_row_is_an_error() {
    let mut bytes = shard_with(&[1, 2, 3], WriterProperties::builder().set_dictionary_enabled(false));
    let first = bytes.windows(recording(1).len()).position(|window| window == recording(1)).unwrap();
    bytes[first - 1] = 0x7F;
    let folder = Folder::with(&[]);
    let speech = Speech::find(&folder.write("set.parquet", bytes)).unwrap();
    assert_says(speech.clips()[2].check().unwrap_err(), &["set.parquet", "damaged"]);
}

#[test]
fn a_gzip_page_is_not_unpacked_past_its_stated_length() {
    let fields = "required binary audio; required binary text (STRING);";
    let options = WriterProperties::builder().set_compression(Compression::GZIP(Default::default()));
    let mut bytes = file(fields, &[vec![vec![1]], vec![vec![b'a'; 56]]], 1, options);
    // The header of the texts' dictionary, which has 60 bytes. Thrift doubles its numbers.
    let header = bytes.windows(4).position(|window| window == [0x15, 4, 0x15, 2 * 60]).unwrap();
    bytes[header + 3] = 2 * 30;
    let error = Speech::find(&Folder::with(&[]).write("set.parquet", bytes)).unwrap_err();
    assert_says(error, &["damaged", "a page is longer than it says"]);
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let (whole, folder) = (shard(&[1, 2, 3, 4]), Folder::with(&[]));
    let hear = |bytes: &[u8]| {
        let speech = Speech::find(&folder.write("set.parquet", bytes))?;
        speech.clips().iter().try_for_each(|clip| clip.check().map(drop))
    };
    assert_says(hear(&whole[..whole.len() / 2]).unwrap_err(), &["set.parquet", "damaged", "cut short"]);
    assert_says(hear(b"version https://git-lfs.github.com/spec/v1").unwrap_err(), &["git lfs pull"]);
    let mut random = fastrand::Rng::with_seed(1);
    let errors = (0..1000).filter_map(|_| {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.u8(..);
        hear(&bytes).err()
    });
    assert!(errors.inspect(|error| assert_says(error, &["set.parquet"])).count() > 50);
}

#[test]
fn parquet_is_known_by_its_content_and_arrow_is_refused() {
    let folder = Folder::with(&[("saved/test/data-00000-of-00001.arrow", ""), ("saved/test/state.json", "{}")]);
    assert_eq!(names(&Speech::find(&folder.write("blob", shard(&[1]))).unwrap()), ["1.wav"]);
    for name in ["saved", "saved/test/data-00000-of-00001.arrow"] {
        assert_says(folder.find_at(name).unwrap_err(), &["save_to_disk", "to_parquet"]);
    }
}
