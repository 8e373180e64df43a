use wgc_speech::{SAMPLE_RATE, Speech};

use crate::sound::{WINDOW, amplitude, fixture, hear, noise, tone, wav, windows};
use crate::{Folder, assert_says};

#[test]
fn the_built_in_clip_is_one_window_as_long_as_its_header_says() {
    let speech = Speech::built_in();
    let clip = &speech.clips()[0];
    let windows = std::thread::scope(|threads| threads.spawn(|| clip.windows(WINDOW)).join()).unwrap();
    let lengths: Vec<_> = windows.unwrap().map(|window| window.unwrap().len()).collect();
    assert_eq!(lengths, [(clip.check().unwrap().unwrap() * SAMPLE_RATE as f64).round() as usize]);
    assert!(clip.path().is_none() && clip.text().unwrap().starts_with("The weather"));
}

#[test]
fn every_format_gives_the_tone() {
    let exact = ["tone.aiff", "tone.flac", "tone.mp3", "tone.opus", "alac.m4a", "inverted.opus"];
    for name in exact.into_iter().chain(["tone.aac", "tone.ogg", "tone.webm", "aac.m4a"]) {
        let samples = hear(&fixture(name));
        let padding = if exact.contains(&name) { 0 } else { 2048 };
        assert!((4000..=4000 + padding).contains(&samples.len()), "{name}: {}", samples.len());
        assert!((amplitude(&samples, 440.0) - 0.5).abs() < 0.05, "{name}: {}", amplitude(&samples, 440.0));
    }
}

#[test]
fn files_joined_end_to_end_are_heard_to_the_end() {
    for name in ["tone.mp3", "tone.ogg", "tone.opus"] {
        assert!(hear(&fixture(name).repeat(3)).len() >= 12_000, "{name}");
    }
}

#[test]
fn any_rate_keeps_length_time_and_pitch() {
    for rate in [8000, 11_025, 16_001, 44_100, 48_000] {
        let samples = hear(&wav(rate, &[&tone(100.0, rate, rate / 5)]));
        assert_eq!(samples.len(), 3200, "{rate}");
        let errors = samples.iter().zip(tone(100.0, SAMPLE_RATE, 3200)).map(|(got, wanted)| (got - wanted).abs());
        assert!(errors.fold(0.0, f32::max) < 0.05, "{rate}");
    }
    for (rate, frames, samples) in [(1, 1, 16_000), (44_100, 1, 1), (96_000, 7, 2)] {
        assert_eq!(hear(&wav(rate, &[&vec![0.5; frames]])).len(), samples, "{rate}");
    }
}

#[test]
fn resampling_keeps_7_khz_and_does_not_fold_back_what_is_above_8() {
    let both: Vec<_> = tone(7000.0, 44_100, 8820).iter().zip(tone(8200.0, 44_100, 8820)).map(|(a, b)| a + b).collect();
    let samples = hear(&wav(44_100, &[&both]));
    assert!((amplitude(&samples, 7000.0) - 0.5).abs() < 1e-3 && amplitude(&samples, 7800.0) < 1e-4);
}

#[test]
fn channels_are_averaged_and_an_inverted_one_does_not_cancel() {
    let (left, right, silent) = (noise(1, 5000), noise(2, 5000), vec![0.0; 5000]);
    let inverted: Vec<_> = left.iter().map(|sample| -sample).collect();
    let mean = |other: &[f32]| left.iter().zip(other).map(|(a, b)| (a + b) / 2.0).collect::<Vec<_>>();
    assert_eq!(hear(&wav(SAMPLE_RATE, &[&left, &right])), mean(&right));
    assert_eq!(hear(&wav(SAMPLE_RATE, &[&left, &inverted])), left);
    assert_eq!(hear(&wav(SAMPLE_RATE, &[&silent, &left, &inverted, &silent])), mean(&silent));
}

#[test]
fn a_streamed_wav_is_heard_whole() {
    let samples = noise(3, 20_000);
    let lengths = [(0, 0), (36, 0), (u32::MAX, u32::MAX), (0x7FFF_F024, 0x7FFF_F000), (0x7FFF_FFFF, 0x7FFF_FFFF)];
    for (riff, data) in lengths {
        let mut bytes = wav(SAMPLE_RATE, &[&samples]);
        bytes[4..8].copy_from_slice(&riff.to_le_bytes());
        bytes[52..56].copy_from_slice(&data.to_le_bytes());
        let folder = Folder::with(&[("clip.txt", "words")]);
        let clip = Speech::find(&folder.write("clip.wav", bytes)).unwrap().clips()[0].clone();
        assert_eq!(clip.check().unwrap(), Some(1.25));
        assert_eq!(clip.windows(WINDOW).unwrap().next().unwrap().unwrap(), samples);
    }
}

#[test]
fn windows_fit_and_lose_nothing() {
    let mut random = fastrand::Rng::with_seed(4);
    for seed in 0..60 {
        let samples = noise(seed, random.usize(1..3000));
        let length = random.choice([1, 7, 100, 1000, samples.len(), (samples.len() - 1).max(1)]).unwrap();
        let windows = windows(&wav(SAMPLE_RATE, &[&samples]), length).unwrap();
        assert!(windows.iter().all(|window| (1..=length).contains(&window.len())));
        assert_eq!(windows.len() == 1, samples.len() <= length);
        assert_eq!(windows.concat(), samples);
    }
}

#[test]
fn a_window_ends_in_a_pause_and_not_in_a_stop_consonant() {
    let mut samples = noise(5, 13 * SAMPLE_RATE);
    samples[168_000..172_000].iter_mut().for_each(|sample| *sample /= 50.0);
    samples[185_000..186_000].fill(0.0);
    let end = windows(&wav(SAMPLE_RATE, &[&samples]), 12 * SAMPLE_RATE).unwrap()[0].len();
    assert!((169_000..171_000).contains(&end), "{end}");
}

#[test]
fn what_cannot_be_heard_is_refused_with_its_cause() {
    for (bytes, cause) in [
        (vec![], "the file is empty"),
        (b"words".repeat(99), "not audio"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        (wav(SAMPLE_RATE, &[&[]]), "the recording is empty"),
        (wav(SAMPLE_RATE, &[&[1e-5; 8000]]), "0.5 s are silence"),
        (wav(SAMPLE_RATE, &[&[0.5, f32::NAN]]), "not numbers"),
        (wav(768_001, &[&[0.5]]), "768 kHz"),
    ] {
        assert_says(windows(&bytes, 1000).unwrap_err(), &["clip.wav", cause]);
    }
    assert_says(windows(&fixture("tone.flac"), 0).unwrap_err(), &["no samples"]);
}

#[test]
fn silence_is_heard_in_a_folder_and_before_speech() {
    let folder = Folder::with(&[]);
    folder.write("silent.wav", wav(SAMPLE_RATE, &[&[0.0; 100]]));
    assert_eq!(folder.find().unwrap().clips()[0].windows(WINDOW).unwrap().next().unwrap().unwrap(), [0.0; 100]);
    let late = [vec![0.0; 5000], noise(6, 100)].concat();
    assert_eq!(windows(&wav(SAMPLE_RATE, &[&late]), 1000).unwrap().concat(), late);
}

#[test]
fn a_file_that_was_cut_short_is_refused_if_it_has_a_text() {
    for whole in [fixture("tone.flac"), wav(SAMPLE_RATE, &[&noise(7, 4000)])] {
        let part = &whole[..whole.len() / 2 - 1];
        assert!((1..2100).contains(&hear(part).len()));
        let folder = Folder::with(&[("clip.txt", "words")]);
        let speech = Speech::find(&folder.write("clip.wav", part)).unwrap();
        assert_says(speech.clips()[0].windows(WINDOW).unwrap().last().unwrap().unwrap_err(), &["0.1 s of the 0.2 s"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_can_be_heard_twice() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&fixture("tone.flac")).unwrap();
    drop(writer);
    let speech = Speech::find(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()).unwrap();
    assert_eq!(speech.clips()[0].check().unwrap(), Some(0.25));
    assert_eq!(speech.clips()[0].windows(WINDOW).unwrap().next().unwrap().unwrap().len(), 4000);
}
