//! The checks on what a model writes, and on the speech that it is measured on.

use wgc_driver::{Job, Planned, Progress, Settings};
use wgc_evaluate::{FaultKind, Verification, VerifyOptions, calibrate, compare, jobs_for_modes};
use wgc_ir::{Attention, Op};
use wgc_speech::Speech;
use wgc_targets::*;
use wgc_whisper::miniature::{self, reciting};
use wgc_whisper::{Checkpoint, HeadCounts};

use crate::support::*;

const SENTENCE: &str = "the old ship came home at last with gold and tea from far off lands";

fn writing(text: &str) -> Checkpoint {
    let mut sizes = miniature::dimensions();
    sizes.vocabulary = 51_865;
    sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 100);
    reciting(&miniature::checkpoint(sizes, 1), text)
}

/// With no limit on KL, which would catch these too.
fn against_sentence(text: &str, speech: &Speech) -> Verification {
    let mut options = VerifyOptions::default();
    (options.against, options.max_kl) = (Some(writing(SENTENCE)), Some(1e9));
    verify_with(plan(&writing(text), &OpenVinoWhisperCpp, None), speech, &options)
}

#[track_caller]
fn fault(verification: &Verification, check: &str) -> Option<FaultKind> {
    let check = verification.checks.iter().find(|each| each.name == check).unwrap();
    check.fault.as_ref().map(|fault| fault.kind)
}

#[test]
fn each_way_to_derail_fails_and_is_named() {
    let numbers = Vec::from_iter((100..170).map(|number| number.to_string())).join(" ");
    for (text, kind) in [
        (["the old ship"; 14].join(" "), FaultKind::Loops),
        (numbers, FaultKind::NeverEnds),
        ("the old ship".into(), FaultKind::StopsEarly),
        (String::new(), FaultKind::Empty),
    ] {
        let verification = against_sentence(&text, speech());
        assert_eq!((fault(&verification, "derailed"), verification.accuracy.unwrap().derailed), (Some(kind), 1));
    }
}

#[test]
fn every_insertion_counts_and_a_gross_rise_fails() {
    let (_folder, speech) = recording(0.9, syllables, Some(SENTENCE));
    let looping = against_sentence(&format!("{SENTENCE} {}", ["no"; 33].join(" ")), &speech).accuracy.unwrap();
    assert_eq!((looping.reference_wer, looping.wer), (Some(0.0), Some(220.0)));

    let slip = against_sentence(&SENTENCE.replace("gold", "cold"), &speech);
    let accuracy = slip.accuracy.as_ref().unwrap();
    assert_eq!((accuracy.wer, accuracy.cer), (Some(100.0 / 15.0), Some(100.0 / SENTENCE.len() as f64)));
    assert_eq!(fault(&slip, "word_errors"), None);

    let other = against_sentence("a new boat went away in haste for salt or rice to near by ports", &speech);
    assert_eq!((fault(&other, "word_errors"), fault(&other, "derailed")), (Some(FaultKind::MoreWordErrors), None));
}

#[test]
fn a_model_that_agrees_with_itself_on_nothing_fails() {
    let numbers = Vec::from_iter((100..170).map(|number| number.to_string())).join(" ");
    for text in ["", &numbers] {
        let verification = verify(plan(&writing(text), &OpenVinoWhisperCpp, None));
        assert_eq!((failed(&verification), fault(&verification, "speech")), (vec!["speech"], Some(FaultKind::NoWords)));
    }
}

#[test]
fn steady_sound_and_texts_of_other_speech_are_no_evidence() {
    let (model, options) = (writing(SENTENCE), VerifyOptions::default());
    for ((_folder, speech), check, kind) in [
        (recording(0.9, |_| 0.5, None), "speech", FaultKind::NoSpeech),
        (
            recording(0.9, syllables, Some("Wir kriegen zwölf Bücher für jüngere Schüler, bevor wir übermütig wirken")),
            "texts",
            FaultKind::TextsDoNotFit,
        ),
    ] {
        assert_eq!(fault(&verify_with(plan(&model, &OpenVinoWhisperCpp, None), &speech, &options), check), Some(kind));
        let compiled = [None, Some("int8")].map(|mode| build(plan(&model, &OpenVinoWhisperCpp, mode)));
        assert!(compare(&compiled, &speech, &options, &(), &mut |_| {}).unwrap().recommended.is_err());
    }
}

#[test]
fn an_encoder_alone_cannot_meet_a_limit_on_words() {
    let whole = writing(SENTENCE);
    let weights = whole
        .weights()
        .filter(|(name, _)| name.starts_with("encoder."))
        .map(|(name, weight)| (name.into(), weight.clone()));
    let (encoder, mut options) =
        (Checkpoint::new(weights.collect(), HeadCounts::default()).unwrap(), VerifyOptions::default());
    assert!(verify(plan(&encoder, &OpenVinoWhisperCpp, None)).passed);
    options.max_kl = Some(0.0);
    let verification = verify_with(plan(&encoder, &OpenVinoWhisperCpp, None), speech(), &options);
    assert_eq!(fault(&verification, "speech"), Some(FaultKind::NoTranscripts));
}

#[test]
fn calibration_speech_is_no_evidence() {
    let model = model_for(&OpenVinoWhisperCpp);
    let mut jobs = [Job { target: &OpenVinoWhisperCpp, settings: Settings::new("mini") }];
    jobs[0].settings.quantization = Some("int4".into());
    calibrate(&model, &mut jobs, speech(), &()).unwrap();
    let (_folder, other) = recording(0.8, syllables, None);
    for (speech, kind) in [
        (speech(), Some(FaultKind::CalibrationSpeech)),
        (&Speech::built_in(), Some(FaultKind::CalibrationSpeech)),
        (&other, None),
    ] {
        let planned = Planned::new(&model, jobs[0].target, &jobs[0].settings).unwrap();
        assert_eq!(fault(&verify_with(planned, speech, &VerifyOptions::default()), "held_out"), kind);
    }
}

#[test]
fn the_wrong_alignment_heads_fail_word_times_and_nothing_else() {
    let mut sizes = *writing("").dimensions();
    (sizes.encoder.positions, sizes.decoder) = (
        500,
        sizes.decoder.map(|mut decoder| {
            decoder.positions = 224;
            decoder
        }),
    );
    let model = reciting(
        &miniature::checkpoint(sizes, 1),
        &[SENTENCE, "and then it sank in a storm by night while we all slept"].join(" "),
    );
    let planned = with_pass(plan(&model, &OnnxSherpa, None), |module| {
        module.rewrite(|builder, node, operands| match &node.op {
            Op::Attention(how) if !how.probabilities.is_empty() => {
                let mut wrong = Attention::new(how.heads, -how.scale, how.mask);
                wrong.probabilities = how.probabilities.clone();
                let (mut results, others) =
                    (builder.apply_all(node.op.clone(), operands)?, builder.apply_all(Op::Attention(wrong), operands)?);
                results[1..].copy_from_slice(&others[1..]);
                Ok(Some(results))
            }
            _ => Ok(None),
        })
    });
    let (_folder, speech) = recording(9.5, syllables, None);
    assert_eq!(failed(&verify_with(planned, &speech, &VerifyOptions::default())), ["word_times"]);
}

#[test]
fn compare_goes_by_size_leaves_out_unfit_modes_and_keeps_its_rows_when_cancelled() {
    struct AfterRows(std::sync::atomic::AtomicUsize);

    impl Progress for AfterRows {
        fn is_cancelled(&self) -> bool {
            self.0.load(std::sync::atomic::Ordering::Relaxed) >= 2
        }
    }

    let (model, job) = (model_for(&GgmlWhisperCpp), Job { target: &GgmlWhisperCpp, settings: Settings::new("mini") });
    assert!(jobs_for_modes(&model, &job, &["q4_k"]).is_err());
    let jobs = jobs_for_modes(&model, &job, &[]).unwrap();
    let compiled =
        Vec::from_iter(jobs.iter().map(|job| wgc_driver::compile(&model, job.target, &job.settings).unwrap()));
    let (options, mut shown) = (VerifyOptions::default(), Vec::new());
    let whole =
        compare(&compiled, speech(), &options, &(), &mut |row| shown.push(row.compiled.plan.recipe.name())).unwrap();
    assert_eq!(shown, ["f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"]);
    // No word changes in any mode, and five words are no evidence for one.
    assert!(whole.rows.iter().all(|row| row.accuracy.changed_words == 0.0) && whole.recommended == Ok(0));

    let progress = AfterRows(0.into());
    let mut count = |_: &wgc_evaluate::Row| _ = progress.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let part = compare(&compiled, speech(), &options, &progress, &mut count).unwrap();
    assert!(part.rows.len() == 2 && !part.is_complete && part.recommended.is_err());
}
