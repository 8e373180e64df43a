use wgc_speech::{Error, Speech};

use crate::{Folder, assert_says, texts};

const TEXTS: [Option<&str>; 2] = [Some("Well, \"hello\""), Some("Café")];

fn with_table(name: &str, table: impl AsRef<[u8]>) -> Result<Speech, Error> {
    // macOS keeps an accent apart from its letter.
    let folder = Folder::with(&[("test/a.wav", ""), ("test/more/e\u{301}.mp3", "")]);
    folder.write(&format!("test/{name}"), table);
    folder.find()
}

#[test]
fn a_table_gives_the_same_texts_however_it_was_saved() {
    let clean = "file_name,transcription\na.wav,\"Well, \"\"hello\"\"\"\nmore/é.mp3,Café\n";
    let utf_16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",,\n,,,\n\n"),
        clean.repeat(2),
        format!("My clips,\n\n{clean}"),
        clean.replace("file_name,transcription", " File Name , Sentence").replace("more/", ".\\more\\"),
        clean.replace("a.wav", "../test/a"),
        "sep=;\n;text;path\n0;\"Well, \"\"hello\"\"\";a.wav\n1;Café;more/é.mp3".to_owned(),
        "file_name|text\na.wav|Well, \"hello\"\nmore/é.mp3|Café".to_owned(),
    ];
    for table in saved.map(String::into_bytes).into_iter().chain([utf_16]) {
        let speech = with_table("metadata.csv", &table).unwrap();
        assert_eq!((texts(&speech), speech.warnings()), (TEXTS.into(), &[][..]), "{}", table.escape_ascii());
    }
}

#[test]
fn every_kind_of_table_is_read() {
    let json = r#"{"file_name": "a.wav", "text": "Well, \"hello\"", "seconds": 1}

        {"sentence": "Caf\u00e9", "file_name": "more/é.mp3"}"#;
    for (name, table) in [
        ("metadata.jsonl", json),
        ("1-2.trans.txt", "a Well, \"hello\"\nmore/é Café\n"),
        ("commas.tsv", "path,sentence\na.wav,\"Well, \"\"hello\"\"\"\nmore/é.mp3,Café\n"),
        ("saved.tsv", "\"path\"\t\"sentence\"\na.wav\t\"Well, \"\"hello\"\"\"\nmore/é.mp3\tCafé\n"),
    ] {
        assert_eq!(texts(&with_table(name, table).unwrap()), TEXTS, "{name}");
    }
}

#[test]
fn common_voice_has_loose_quotes_and_tables_that_overlap() {
    let header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n";
    let folder = Folder::with(&[
        ("en/clips/1.mp3", ""),
        ("en/clips/2.mp3", ""),
        ("en/clips/3.mp3", ""),
        ("en/other.tsv", &format!("{header}x\t1.mp3\ts\t\"Never closed\t2\nx\t2.mp3\ts\t\"Yes,\" he said\t2\n")),
        ("en/validated.tsv", &format!("{header}x\t2.mp3\ts\t\"\"\"Yes,\"\" he said\"\t2\n")),
        ("en/invalidated.tsv", &format!("{header}x\t3.mp3\ts\tNot what was said\t0\n")),
        ("en/clip_durations.tsv", "clip\tduration[ms]\n1.mp3\t1000\n"),
        ("en/reported.tsv", "sentence_id\tsentence\treason\ns\tOdd\tgrammar\n"),
    ]);
    assert_eq!(texts(&folder.find().unwrap()), [Some("\"Never closed"), Some("\"Yes,\" he said"), None]);
}

#[test]
fn a_missing_clip_is_named_with_its_line() {
    let speech = with_table("metadata.csv", "file_name,text\r\na.wav,\"Two\r\nlines\"\r\n\r\ngone.wav,Lost").unwrap();
    assert_eq!(texts(&speech), [Some("Two\nlines"), None]);
    assert_says(&speech.sample(1).warnings()[0], &["test/metadata.csv", "gone.wav (line 5)"]);
}

#[test]
fn an_ambiguous_or_broken_table_is_refused() {
    let tables: [(&str, &[u8], &[&str]); 10] = [
        ("csv", b"file_name,text,sentence\n", &["line 1", "`text` and `sentence`"]),
        ("csv", b"file_name,text\na.wav,One\na.wav,Two", &["line 3", "line 2 of test/metadata.csv"]),
        ("csv", b"file_name,text\na.wav,Well, hello", &["line 2", "3 cells"]),
        ("csv", b"file_name,text\na.wav,\"Open\nb.wav,Next", &["line 2", "not closed"]),
        ("csv", b"file_name,text\n,Whose", &["line 2", "names no clip"]),
        ("csv", b"file_name,text\na.wav,Caf\xE9", &["line 2", "UTF-8"]),
        ("csv", b"a.wav,One", &["no header", "file_name"]),
        ("jsonl", b"\n{\"file_name\": \"a.wav\"", &["line 2", "JSON"]),
        ("jsonl", br#"{"file_name": "a.wav", "label": 1}"#, &["line 1", "label", "transcription"]),
        ("jsonl", br#"{"file_name": "a.wav", "text": ["One"]}"#, &["line 1", "`text` is not text"]),
    ];
    for (extension, table, parts) in tables {
        let name = format!("metadata.{extension}");
        assert_says(with_table(&name, table).unwrap_err(), &[&[name.as_str()], parts].concat());
    }
}

#[test]
fn a_text_past_the_limit_is_refused() {
    let folder = Folder::with(&[("a.wav", "")]);
    std::fs::File::create(folder.path().join("a.txt")).unwrap().set_len(5 << 20).unwrap();
    assert_says(folder.find().unwrap_err(), &["a.txt", "limit of 4 MiB"]);
}
