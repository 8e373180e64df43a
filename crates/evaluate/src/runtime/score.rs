//! Holds a runtime's transcripts to the reference's. They have no windows, so they are cut where the reference's end.

use std::collections::HashMap;

use similar::{Algorithm, DiffOp};
use wgc_speech::Errors;

use crate::accuracy::{percent, totals};
use crate::derailment::is_derailed;
use crate::{Derailment, Reference};

/// Stands for the end of a text, among the numbers that stand for words.
const END: usize = usize::MAX;

pub(crate) struct RunScore {
    /// How many words the given texts have or, with none, the reference's transcripts.
    pub words: usize,
    pub windows: usize,
    /// The word error rates of the reference and of the runtime, if there are texts.
    pub rates: Option<(f64, f64)>,
    pub changed_words: f64,
    pub derailments: Vec<Derailment>,
    /// For the clip whose words changed most: its name, and the reference's transcript and the runtime's.
    pub worst: [String; 3],
}

/// Each array has the reference's errors and the runtime's.
struct ClipErrors {
    changed: [Errors; 2],
    words: Option<[Errors; 2]>,
    derailments: Vec<Derailment>,
    reference: String,
}

impl RunScore {
    /// `None` if the reference has no transcripts.
    pub(crate) fn new(reference: &Reference, texts: &[String]) -> Option<Self> {
        let count = |(clip, text): (usize, &String)| ClipErrors::count(reference, clip, text);
        let clips = texts.iter().enumerate().map(count).collect::<Option<Vec<_>>>()?;
        let (changed, words) = (totals(&clips, |clip| Some(clip.changed)), totals(&clips, |clip| clip.words));
        let worst = (0..clips.len()).max_by_key(|&clip| clips[clip].changed[1].errors)?;
        Some(Self {
            words: if words[0].total > 0 { words[0].total } else { changed[0].total },
            windows: reference.windows().count(),
            rates: words[0].percent().zip(words[1].percent()),
            changed_words: percent(changed[1]),
            derailments: clips.iter().flat_map(|clip| clip.derailments.clone()).collect(),
            worst: [reference.config.clips[worst].name(), &clips[worst].reference, &texts[worst]]
                .map(|text| text.trim().into()),
        })
    }
}

impl ClipErrors {
    fn count(reference: &Reference, clip: usize, text: &str) -> Option<Self> {
        let (vocabulary, windows) = (reference.config.vocabulary()?, &reference.clips[clip].windows);
        let choices =
            windows.iter().map(|window| Some(&window.text.as_ref()?.choices[..])).collect::<Option<Vec<_>>>()?;
        let parts = Vec::from_iter(choices.iter().map(|choices| vocabulary.decode(choices)));
        let (whole, own) = (reference.units(clip, &parts.concat()), reference.units(clip, text));
        let part_units = Vec::from_iter(parts.iter().map(|part| reference.units(clip, part)));
        let theirs = Vec::from_iter(part_units.iter().map(|part| Vec::from_iter(part.split_like(&whole))));
        let ours = Vec::from_iter(own.split_like(&whole));

        let mut derailments = Vec::new();
        for (index, (theirs, ours)) in theirs.iter().zip(cut_like(&ours, &theirs)).enumerate() {
            let is_unusable = is_derailed(choices[index], vocabulary.special().end_of_text);
            let derailed = derailment(ours, theirs)
                .filter(|&kind| !is_unusable && (windows[index].has_speech || kind == Derailment::Loops));
            derailments.extend(derailed);
        }
        let against = |wanted| [&whole, &own].map(|got| Errors::between(wanted, got));
        let spoken = reference.given_text(clip).map(|text| reference.units(clip, text));
        Some(Self {
            changed: against(&whole),
            words: spoken.as_ref().map(against),
            derailments,
            reference: parts.concat(),
        })
    }
}

fn derailment(own: &[&str], reference: &[&str]) -> Option<Derailment> {
    let numbers: HashMap<&str, usize> = own.iter().chain(reference).copied().zip(0..).collect();
    let [own, reference] =
        [own, reference].map(|words| Vec::from_iter(words.iter().map(|word| numbers[word]).chain([END])));
    Derailment::of(&own, &reference, END)
}

/// `words` in as many pieces as there are `parts`, each aligned with its part. Words between two go to the earlier.
fn cut_like<'w>(words: &'w [&'w str], parts: &[Vec<&'w str>]) -> Vec<&'w [&'w str]> {
    let edits = similar::capture_diff_slices(Algorithm::Myers, &parts.concat(), words);
    let place_of = |index: usize| {
        let edit = edits.iter().map(DiffOp::as_tag_tuple).find(|(_, old, _)| old.contains(&index));
        edit.map_or(words.len(), |(_, old, new)| new.start + (index - old.start) * new.len() / old.len())
    };
    let (mut boundary, mut start) = (0, 0);
    let piece = |part: &Vec<&str>| {
        boundary += part.len();
        let end = place_of(boundary).max(start);
        &words[std::mem::replace(&mut start, end)..end]
    };
    parts.iter().map(piece).collect()
}

#[test]
fn a_loop_and_a_skipped_window_are_found_in_a_long_transcript() {
    let words = |text: &'static str| Vec::from_iter(text.split(' '));
    let parts = ["a b c d e f", "g h i j k l", "m n o p q r", "s t u v w x"].map(words);
    let own = [words("a b C d e f"), words("e f").repeat(12), words("g h i j k l s t u v w x")].concat();
    let found = Vec::from_iter(cut_like(&own, &parts).iter().zip(&parts).map(|(own, part)| derailment(own, part)));
    assert_eq!(found, [Some(Derailment::Loops), None, Some(Derailment::Empty), None]);
}
