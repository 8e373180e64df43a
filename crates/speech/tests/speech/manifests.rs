//! NeMo's manifests and Kaldi's folders.

use wgc_speech::SAMPLE_RATE;

use crate::sound::{digests, noise, recording, samples, wav};
use crate::{Folder, assert_says, names, texts};

fn with_talk(files: &[(&str, &str)]) -> (Folder, Vec<f32>) {
    let (folder, talk) = (Folder::with(files), noise(1, 12 * SAMPLE_RATE));
    folder.write("audio/talk.wav", wav(SAMPLE_RATE, &[&talk]));
    (folder, talk)
}

#[test]
fn every_layout_gives_the_clips_of_the_plain_folder() {
    let layout = |clips: &str, tables: &[(&str, &str)]| {
        let folder = Folder::with(&[]);
        for (name, table) in tables {
            folder.write(name, table.replace("ROOT", &folder.path().to_string_lossy().replace('\\', "/")));
        }
        for (seed, name) in (0..).zip(["a", "b", "c"]) {
            folder.write(&format!("{clips}/{name}.wav"), recording(seed));
        }
        let speech = folder.find().unwrap();
        assert_eq!((texts(&speech), speech.warnings()), (vec![Some("One"), Some("Two"), Some("Three")], &[][..]));
        (digests(&speech), digests(&speech.sample(2)), digests(&folder.find_sound().unwrap()))
    };
    let plain = layout(".", &[("a.txt", "One"), ("b.txt", "Two"), ("c.txt", "Three")]);
    let nemo = r#"{"audio_filepath": "ROOT/wavs/c.wav", "duration": 0.01, "text": "Three"}
        {"audio_filepath": "wavs/a.wav", "offset": null, "text": "One"}
        {"audio_filepath": "wavs\\b.wav", "offset": 0, "duration": "0.02", "text": "Two"}"#;
    assert_eq!(layout("wavs", &[("lists/all.json", nemo)]), plain);
    let scp = "3 ROOT/my audio/c.wav\r\n1\tmy audio/a.wav\n\n2  ../../my audio/b.wav";
    assert_eq!(layout("my audio", &[("data/test/wav.scp", scp), ("data/test/text", "1 One\n2 Two\n3 Three")]), plain);
    assert_eq!(layout("clips", &[("test.tsv", "path\tsentence\nb.wav\tTwo\nc.wav\tThree\na.wav\tOne")]), plain);
    let spontaneous = "audio_file\tprompt\ttranscription\nc.wav\t?\tThree\nb.wav\t?\tTwo\na.wav\t?\tOne";
    assert_eq!(layout("audios", &[("ss-corpus-en.tsv", spontaneous)]), plain);
}

#[test]
fn segments_are_cut_to_the_sample_and_kept_in_order() {
    let nemo = r#"{"audio_filepath": "audio/talk.wav", "offset": 10, "text": "Last"}
        {"audio_filepath": "audio/talk.wav", "duration": 1.5, "text": "First"}
        {"audio_filepath": "audio/talk.wav", "offset": 2.25, "duration": 0.5, "text": "Middle"}"#;
    let kaldi = [
        ("data/wav.scp", "talk audio/talk.wav\nunused sox x.sph -t wav - |"),
        ("data/segments", "z talk 0 1.5\nm talk 2.25 2.75\na talk 10 -1"),
        ("data/text", "a Last\nm Middle\nz First"),
    ];
    for (files, named) in [(&[("m.json", nemo)][..], "m.json"), (&kaldi, "data/text"), (&kaldi, "data"), (&kaldi, "")] {
        let (folder, talk) = with_talk(files);
        let speech = folder.find_at(named).unwrap();
        assert_eq!(texts(&speech), [Some("First"), Some("Middle"), Some("Last")]);
        assert!(names(&speech)[1].ends_with("talk.wav from 2.25 s to 2.75 s"));
        for (clip, range) in speech.clips().iter().zip([0..24_000, 36_000..44_000, 160_000..192_000]) {
            assert_eq!(clip.check().unwrap(), Some(range.len() as f64 / SAMPLE_RATE as f64));
            assert_eq!(samples(clip).unwrap(), talk[range]);
        }
        let digests = digests(&speech);
        assert!(digests[0] != digests[1] && digests[1] != digests[2]);
    }
}

#[test]
fn a_segment_may_overshoot_its_recording_only_a_little() {
    let hear = |times: &str| {
        let (folder, _) = with_talk(&[("m.json", &format!(r#"{{"audio_filepath": "audio/talk.wav", {times}}}"#))]);
        samples(&folder.find()?.clips()[0])
    };
    assert_eq!(hear(r#""offset": 11, "duration": 1.3"#).unwrap().len(), SAMPLE_RATE);
    for times in [r#""offset": 11, "duration": 2"#, r#""offset": 12"#, r#""duration": 1500"#] {
        assert_says(hear(times).unwrap_err(), &["talk.wav", "ends at 12.0 s"]);
    }
    assert_says(hear(r#""offset": -1"#).unwrap_err(), &["m.json, line 1", "`offset` is -1"]);
    assert_says(hear(r#""duration": "1,5""#).unwrap_err(), &["m.json, line 1", "`duration`"]);
}

#[test]
fn a_command_in_wav_scp_is_refused_and_not_run() {
    let folder = Folder::with(&[]);
    let trace = folder.path().join("ran");
    folder.write("wav.scp", format!("a touch {} |\n", trace.display()));
    assert_says(folder.find().unwrap_err(), &["wav.scp, line 1", "a command"]);
    assert_says(folder.find_sound().unwrap_err(), &["wav.scp, line 1", "a command"]);
    assert!(!trace.exists());
}

#[test]
fn a_broken_kaldi_folder_is_refused_by_its_line() {
    for (name, content, parts) in [
        ("segments", "a talk 2 1", ["segments, line 1", "later end"]),
        ("segments", "a talk 0,5 1,5", ["segments, line 1", "as in `0.5 2.75`"]),
        ("segments", "a talk 0 1 A", ["segments, line 1", "four fields"]),
        ("segments", "\na other 0 1", ["segments, line 2", "no recording `other`"]),
        ("segments", "", ["segments", "it is empty"]),
        ("text", "talk One\ntalk Two", ["text, line 2", "also on line 1"]),
        ("wav.scp", "talk all.ark:17", ["wav.scp, line 1", "inside an archive"]),
        ("wav.scp", "talk /elsewhere/talk.wav", ["has no clips", "/elsewhere/talk.wav (line 1)"]),
    ] {
        let (folder, _) = with_talk(&[("wav.scp", "talk audio/talk.wav"), (name, content)]);
        assert_says(folder.find().unwrap_err(), &parts);
    }
}

#[test]
fn a_manifest_decides_which_recordings_are_clips() {
    let folder = Folder::with(&[("a.wav", ""), ("b.wav", ""), ("m.json", r#"{"audio_filepath": "a.wav"}"#)]);
    folder.write("config.json", "{\n\"audio_filepath\": 1}");
    folder.write("train_log.jsonl", r#"{"loss": 1}"#);
    let speech = folder.find().unwrap();
    assert_eq!(names(&speech), ["a.wav"]);
    assert_says(speech.warnings().join("\n"), &["no manifest lists them: b.wav"]);
}
