//! For any vocabulary, each consumer is either refused or finds the right tokens by the rules in its own source.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wgc::targets::{
    CTranslate2FasterWhisper, CoreMlWhisperKit, GgmlWhisperCpp, GgufTranscribeCpp, MlxWhisper, OnnxTransformersJs,
    PyTorchOpenAiWhisper,
};
use wgc::whisper::{Prompt, Token, TokenKind, Vocabulary, stock_languages};
use wgc::{Checkpoint, ErrorKind, Plan, Planned, Settings, Target};
use wgc_whisper::miniature;

#[derive(Clone, Debug)]
enum Edit {
    /// The token this far after the start of the transcript: a language, or one of the controls after them.
    Rename(usize),
    InsertLanguage,
    AppendLanguage,
    AppendWord,
    SpecialsFirst,
    PruneText(usize),
    PruneTimestamps,
}

impl Edit {
    fn apply(&self, tokens: &mut Vec<Token>, code: &str) {
        let id = |name: &str| tokens.iter().position(|token| token.bytes == name.as_bytes()).unwrap();
        let (end, start, last) = (id("<|endoftext|>"), id("<|startoftranscript|>"), id("<|notimestamps|>"));
        let language = Token::new(format!("<|{code}|>"), TokenKind::Special);
        match *self {
            Self::Rename(place) if place > 99 => tokens[last - 3] = Token::new("<|speakerturn|>", TokenKind::Special),
            Self::Rename(place) => tokens[start + place] = language,
            Self::InsertLanguage => tokens.insert(last - 5, language),
            Self::AppendLanguage => tokens.push(language),
            Self::AppendWord => tokens.push(Token::new(format!("[{code}]"), TokenKind::Added)),
            Self::SpecialsFirst => tokens[..=last].rotate_left(end),
            Self::PruneText(count) => _ = tokens.drain(40_000..40_000 + count),
            Self::PruneTimestamps => tokens.retain(|token| !token.is_timestamp()),
        }
    }
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = prop_oneof![
        3 => (2..130usize).prop_map(Edit::Rename),
        2 => Just(Edit::InsertLanguage),
        1 => Just(Edit::AppendLanguage),
        1 => Just(Edit::AppendWord),
        1 => Just(Edit::SpecialsFirst),
        1 => (1..3usize).prop_map(Edit::PruneText),
        1 => Just(Edit::PruneTimestamps),
    ];
    prop::collection::vec(edit, 0..3)
}

/// The model forces the language that was added last, or else the last of the stock ones.
fn model(size: usize, edits: &[Edit]) -> Checkpoint {
    let (mut tokens, codes) = (Vocabulary::standard(size).unwrap().tokens().to_vec(), ["gn", "qu"]);
    edits.iter().zip(codes).for_each(|(edit, code)| edit.apply(&mut tokens, code));
    let mut sizes = miniature::dimensions();
    (sizes.vocabulary, sizes.encoder.positions) = (tokens.len(), 1500);
    sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 448);
    let listed = |size| Vocabulary::from_listed(tokens.into_iter().enumerate().collect(), Vec::new(), size);
    let (model, mut prompt) = (miniature::checkpoint(sizes, 0).with_vocabulary(listed), Prompt::default());
    let has = |code: &&str| model.vocabulary().unwrap().special().language(code).is_some();
    prompt.language = ["qu", "gn", "yue", "su"].into_iter().find(has).map(String::from);
    model.with_prompt(prompt).unwrap()
}

/// `None` if the model is refused, which must name the consumer.
fn plan(model: &Checkpoint, target: &dyn Target) -> Option<Plan> {
    let is_refusal = |error: &wgc::Error| {
        assert!(error.kind() == ErrorKind::Refusal && error.to_string().contains(&target.contract().name), "{error}");
    };
    Planned::new(model, target, &Settings::new("m")).inspect_err(is_refusal).ok().map(|planned| planned.plan)
}

/// The word after `marker` in the printed program.
fn printed(plan: &Plan, marker: &str) -> Option<String> {
    let source = plan.program.as_ref()?.source(Path::new("m"));
    Some(source.split_once(marker)?.1.chars().take_while(char::is_ascii_alphabetic).collect())
}

fn stock_place(code: &str) -> usize {
    stock_languages().position(|stock| stock == code).unwrap_or_else(|| panic!("{code} is no stock language"))
}

fn check(model: &Checkpoint) {
    let vocabulary = model.vocabulary().unwrap();
    let (special, tokens) = (vocabulary.special(), vocabulary.tokens());
    let forced = special.language(model.prompt().language.as_deref().unwrap());
    let text_comes_first = !tokens[special.end_of_text..].iter().any(Token::is_text);
    let after_controls = &tokens[special.no_timestamps.unwrap() + 1..];

    // These compute every id from the size, and a language's from its place in their list.
    let in_python = [&MlxWhisper as &dyn Target, &PyTorchOpenAiWhisper].map(|target| (target, "language=\""));
    for (target, marker) in in_python.into_iter().chain([(&GgmlWhisperCpp as _, " -l ")]) {
        let Some(plan) = plan(model, target) else { continue };
        let languages = tokens.len() - 51_766;
        assert!(text_comes_first && (99..=100).contains(&languages));
        assert_eq!((special.end_of_text, special.no_timestamps), (50_257, Some(50_264 + languages)));
        assert_eq!(Some(50_259 + stock_place(&printed(&plan, marker).unwrap())), forced);
    }
    if let Some(plan) = plan(model, &CTranslate2FasterWhisper) {
        let listed = plan.files.get("vocabulary.json").unwrap().to_vec().unwrap();
        let listed: Vec<String> = serde_json::from_slice(&listed).unwrap();
        let id = |name: &str| listed.iter().position(|token| *token == format!("<|{name}|>"));
        let code = printed(&plan, "language=\"").unwrap();
        assert!(text_comes_first && stock_place(&code) < 100 && forced < special.no_timestamps);
        assert!(["startoflm", "startofprev", "transcribe", "translate"].iter().all(|name| id(name).is_some()));
        assert_eq!(id(&code), forced);
    }
    if let Some(plan) = plan(model, &GgufTranscribeCpp) {
        assert!(!tokens[50_257..].iter().chain(after_controls).any(Token::is_text));
        assert_eq!(special.language(&printed(&plan, "language=\"").unwrap()), forced);
    }
    if let Some(plan) = plan(model, &OnnxTransformersJs) {
        assert!(!after_controls.iter().take(1501).any(Token::is_text));
        match printed(&plan, "language: \"") {
            Some(code) => assert!(stock_place(&code) < 99 && special.language(&code) == forced),
            None => {
                assert!(printed(&plan, &format!("[{}, {},", special.start_of_transcript, forced.unwrap())).is_some())
            }
        }
    }
    if let Some(plan) = plan(model, &CoreMlWhisperKit) {
        assert!(text_comes_first && after_controls.len() > 1500 && after_controls.iter().all(Token::is_timestamp));
        assert!(printed(&plan, "--language ").is_none_or(|code| stock_place(&code) < 100));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_consumer_is_refused_or_finds_the_right_tokens(size in 51_865..=51_866usize, edits in edits()) {
        check(&model(size, &edits));
    }
}

#[test]
fn a_language_in_the_place_of_a_stock_one_is_taken_by_all() {
    let model = model(51_865, &[Edit::Rename(99)]);
    assert!(wgc::targets::all().iter().all(|target| plan(&model, &**target).is_some()));
    check(&model);
}
