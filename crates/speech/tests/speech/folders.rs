use wgc_speech::Speech;

use crate::{Folder, assert_says, names, texts};

#[test]
fn a_folder_is_searched_in_depth_and_in_order_without_what_is_hidden() {
    let files = ["b.WAV", "a/z/c.flac", "a/d.m4a", "._b.WAV", ".cache/e.wav", "__MACOSX/a/._d.m4a", "notes.txt"];
    let speech = Folder::with(&files.map(|name| (name, ""))).find().unwrap();
    assert_eq!(names(&speech), ["a/d.m4a", "a/z/c.flac", "b.WAV"]);
    assert!(speech.warnings().is_empty());
}

#[test]
fn a_sample_is_even() {
    let folder = Folder::with(&["0.wav", "1.wav", "2.wav", "3.wav", "4.wav", "5.wav"].map(|name| (name, "")));
    let speech = folder.find().unwrap();
    assert_eq!(names(&speech.clone().sample(3)), ["0.wav", "2.wav", "4.wav"]);
    assert_eq!(names(&speech.clone().sample(usize::MAX)), names(&speech));
    assert!(speech.sample(0).clips().is_empty());
}

#[test]
fn a_text_beside_a_clip_is_its_own() {
    let folder = Folder::with(&[("a.1.wav", ""), ("a.1.txt", "\u{feff}One\r\ntwo\r\n"), ("b.mp3", ""), ("b.txt", " ")]);
    folder.write("c.txt", "Lost");
    let speech = folder.find().unwrap();
    assert_eq!(texts(&speech), [Some("One\ntwo"), None]);
    assert_says(speech.warnings().join("\n"), &["no text: b.mp3", "No clip goes with these texts: c.txt"]);

    let alone = Speech::find(&folder.path().join("a.1.wav")).unwrap();
    assert_eq!((names(&alone), texts(&alone)), (vec!["a.1.wav"], vec![Some("One\ntwo")]));
}

#[test]
fn what_is_left_out_is_named() {
    let folder = Folder::with(&[("a.wav", "junk"), ("b.wma", ""), ("texts.xlsx", "")]);
    let speech = folder.find().unwrap();
    assert_says(speech.warnings().join("\n"), &["format: b.wma", "`ffmpeg -i ", "metadata.csv: texts.xlsx"]);
    assert_says(speech.clips()[0].check().unwrap_err(), &["a.wav", "not audio"]);
}

#[test]
fn nothing_to_hear_is_an_error() {
    let folder = Folder::with(&[("metadata.csv", "file_name,text\na.wav,One")]);
    assert_says(folder.find().unwrap_err(), &["has no clips", "a.wav (line 2)"]);
    assert_says(Speech::find(&folder.path().join("absent")).unwrap_err(), &["absent", "cannot be read"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_once_and_broken_ones_are_named() {
    let folder = Folder::with(&[("root/real/a.wav", ""), ("outside/b.wav", ""), ("unrelated.wav", ""), ("blob", "")]);
    let root = folder.path().join("root");
    for (link, target) in [
        ("alias", "real"),
        ("real/loop", ".."),
        ("up", ".."),
        ("more", "../outside"),
        ("blob.wav", "../blob"),
        ("broken.wav", "nowhere"),
        ("unmounted", "nowhere"),
    ] {
        std::os::unix::fs::symlink(target, root.join(link)).unwrap();
    }
    let speech = Speech::find(&root).unwrap();
    assert_eq!(names(&speech), ["blob.wav", "broken.wav", "more/b.wav", "real/a.wav"]);
    assert_says(speech.clips()[1].check().unwrap_err(), &["broken.wav", "cannot be read"]);
    assert_says(speech.warnings().join("\n"), &["unmounted"]);
}
