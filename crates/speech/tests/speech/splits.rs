//! Measuring takes the test split, and calibrating the training split.

use wgc_speech::Speech;

use crate::{Folder, assert_says, names, texts};

fn with_empty(files: &[&str]) -> Folder {
    Folder::with(&files.iter().map(|&name| (name, "")).collect::<Vec<_>>())
}

fn common_voice(tables: &[(&str, &[u32])]) -> Folder {
    let folder = with_empty(&["en/clips/1.mp3", "en/clips/2.mp3", "en/clips/3.mp3", "en/clips/4.mp3"]);
    for (name, clips) in tables {
        let rows: String = clips.iter().map(|clip| format!("{clip}.mp3\tText {clip}\n")).collect();
        folder.write(&format!("en/{name}.tsv"), format!("path\tsentence\n{rows}"));
    }
    folder
}

#[track_caller]
fn assert_takes(folder: &Folder, measured: &[&str], calibrated: &[&str]) {
    assert_eq!(names(&folder.find().unwrap()), measured);
    assert_eq!(names(&folder.find_sound().unwrap()), calibrated);
}

#[test]
fn common_voice_is_never_pooled_and_a_named_table_wins() {
    let folder = common_voice(&[("train", &[1]), ("dev", &[2]), ("test", &[3]), ("validated", &[1, 2, 3, 4])]);
    assert_takes(&folder, &["en/clips/3.mp3"], &["en/clips/1.mp3"]);
    let speech = folder.find().unwrap();
    assert_eq!((speech.notes(), speech.warnings()), (&["Took the test split: en/test.tsv".to_owned()][..], &[][..]));
    assert_eq!(folder.find_sound().unwrap().notes(), ["Took the training split: en/train.tsv"]);

    let named = folder.find_at("en/train.tsv").unwrap();
    assert_eq!((texts(&named), named.notes()), (vec![Some("Text 1")], &[][..]));
    assert_eq!(names(&Speech::find_sound(&folder.path().join("en/test.tsv")).unwrap()), ["clips/3.mp3"]);
}

#[test]
fn a_split_that_is_lacking_has_a_stand_in() {
    let no_test = common_voice(&[("train", &[1]), ("dev", &[2]), ("test", &[])]).find().unwrap();
    assert_eq!(texts(&no_test), [Some("Text 2")]);
    assert_eq!(no_test.notes(), ["Took the validation split, since there is no test split: en/dev.tsv"]);

    let rest = common_voice(&[("train", &[1]), ("validated", &[1, 4])]).find().unwrap();
    assert_eq!(texts(&rest), [Some("Text 4")]);
    assert_says(&rest.notes()[0], &["in no split"]);

    let only_train = common_voice(&[("train", &[1]), ("validated", &[1])]).find().unwrap();
    assert_eq!(texts(&only_train), [Some("Text 1")]);
    assert_says(&only_train.warnings()[0], &["for training", "flatter"]);
}

#[test]
fn a_test_split_whose_clips_are_missing_has_no_stand_in() {
    let folder = common_voice(&[("train", &[1]), ("test", &[9])]);
    assert_says(folder.find().unwrap_err(), &["has no clips", "en/test.tsv", "9.mp3 (line 2)"]);
}

#[test]
fn folders_and_file_names_make_splits() {
    for [test, train] in [
        ["test/a.wav", "train/a.wav"],
        ["data/Test/train-station/a.wav", "data/Train/mic-test/a.wav"],
        ["set/dev-clean/1/a.flac", "set/train-clean-100/1/a.flac"],
        ["train_test_split/eval/a.wav", "train_test_split/training/a.wav"],
        ["test_1.wav", "train_1.wav"],
    ] {
        assert_takes(&with_empty(&[test, train]), &[test], &[train]);
    }
    let plain = ["contest/a.wav", "test.wav", "trains/b.wav"];
    assert_takes(&with_empty(&plain), &plain, &plain);
    assert!(with_empty(&plain).find().unwrap().notes().is_empty());

    let stray = with_empty(&["test/a.wav", "b.wav"]);
    assert_takes(&stray, &["test/a.wav"], &["b.wav"]);
    assert_says(&stray.find().unwrap().warnings()[0], &["in no split: b.wav"]);
}

#[test]
fn a_split_folder_takes_its_texts_from_either_table() {
    let folder = with_empty(&["test/a.wav", "test/b.wav", "train/a.wav"]);
    folder.write("metadata.csv", "file_name,text\ntest/a.wav,One\ntrain/a.wav,Other");
    folder.write("test/metadata.csv", "file_name,text\nb.wav,Two");
    folder.write("train/metadata.csv", "file_name,text,sentence\na.wav,Either,Or");
    assert_eq!(texts(&folder.find().unwrap()), [Some("One"), Some("Two")]);
    assert_eq!(names(&folder.find_sound().unwrap()), ["train/a.wav"]);
}

#[test]
fn a_column_makes_splits_even_in_a_named_table() {
    let folder = with_empty(&["audios/1.mp3", "audios/2.mp3", "audios/3.mp3"]);
    folder.write("corpus.tsv", "audio_file\ttranscription\tsplit\n1.mp3\tOne\ttrain\n2.mp3\tTwo\ttest\n3.mp3\t\t\n");
    assert_takes(&folder, &["audios/2.mp3"], &["audios/1.mp3"]);
    assert_eq!(texts(&folder.find_at("corpus.tsv").unwrap()), [Some("Two")]);
    assert_says(&folder.find().unwrap().warnings()[0], &["in no split: 3.mp3"]);
}

#[test]
fn manifests_make_splits() {
    let row = |name: &str| format!(r#"{{"audio_filepath": "{name}.wav", "text": "{name}"}}"#);
    let nemo = Folder::with(&[("train_manifest.json", &row("a")), ("test_manifest.json", &row("b"))]);
    let kaldi = Folder::with(&[("data/train/wav.scp", "a a.wav"), ("data/test/wav.scp", "b b.wav")]);
    kaldi.write("data/test/split1/1/wav.scp", "b ../../b.wav");
    let tables = Folder::with(&[("train.csv", "path,text\na.wav,a"), ("test.csv", "path\nb.wav")]);
    for folder in [nemo, kaldi, tables] {
        folder.write("a.wav", "");
        folder.write("b.wav", "");
        assert_takes(&folder, &["b.wav"], &["a.wav"]);
    }
}

#[test]
fn two_test_splits_are_not_pooled() {
    let folder = with_empty(&["test-clean/a.flac", "test-other/a.flac", "train/a.flac"]);
    assert_says(folder.find().unwrap_err(), &["2 test splits", "test-clean/, test-other/", "Name the folder"]);
    assert_eq!(names(&folder.find_at("test-other").unwrap()), ["a.flac"]);
    assert_eq!(names(&folder.find_sound().unwrap()), ["train/a.flac"]);
}
