use std::collections::BTreeMap;

use super::*;

fn listed(vocabulary: &Vocabulary, count: usize) -> BTreeMap<usize, Token> {
    vocabulary.tokens().iter().take(count).cloned().enumerate().collect()
}

fn refusal(result: Result<Vocabulary, Error>) -> String {
    result.err().expect("a refusal").to_string()
}

#[test]
fn standard_ids_are_openais() {
    for (size, end, languages, translate, hello) in
        [(51_864, 50_256, 99, 50_357, 18_435), (51_865, 50_257, 99, 50_358, 2425), (51_866, 50_257, 100, 50_359, 2425)]
    {
        let vocabulary = Vocabulary::standard(size).unwrap();
        let special = vocabulary.special();
        assert_eq!((special.end_of_text, special.start_of_transcript), (end, end + 1));
        assert_eq!((special.languages.len(), special.language("en")), (languages, Some(end + 2)));
        assert_eq!(
            [special.translate, special.transcribe, special.previous, special.no_speech, special.no_timestamps],
            [0, 1, 3, 4, 5].map(|offset| Some(translate + offset))
        );
        assert_eq!((vocabulary.id("<|30.00|>"), vocabulary.id(" Hello")), (Some(size - 1), Some(hello)));
        assert_eq!(
            special.prompt(special.language("de"), crate::Task::Transcribe).len(),
            if size == 51_864 { 2 } else { 4 }
        );
        assert_eq!(vocabulary.merges().len(), 50_000);
        assert_eq!(vocabulary.merges()[0], (b" ".to_vec(), b"t".to_vec()));
        assert!(vocabulary.is_assumed());
    }
    assert!(refusal(Vocabulary::standard(300)).contains("tokenizer.json"));
}

#[test]
fn decoding_joins_split_characters_and_drops_markers() {
    let vocabulary = Vocabulary::miniature(300).unwrap();
    let mut ids = vocabulary.special().prompt(vocabulary.special().language("zh"), crate::Task::Transcribe);
    ids.extend(vocabulary.id("<|0.02|>"));
    ids.extend([" the", " 语"].iter().flat_map(|word| vocabulary.encode_word(word)));
    ids.extend([vocabulary.special().end_of_text, 300]);
    assert_eq!(ids.len(), 4 + 1 + 1 + 4 + 2);
    assert_eq!(vocabulary.decode(&ids), " the 语");
}

#[test]
fn unlisted_timestamps_and_special_tokens_are_filled_in() {
    let standard = Vocabulary::standard(51_865).unwrap();
    for count in [50_257, 50_258, 50_364] {
        let filled = Vocabulary::from_listed(listed(&standard, count), Vec::new(), 51_865).unwrap();
        assert!(filled.tokens() == standard.tokens() && !filled.is_assumed());
    }
}

#[test]
fn an_added_token_moves_nothing() {
    let standard = Vocabulary::standard(51_865).unwrap();
    let mut tokens = listed(&standard, 51_865);
    tokens.insert(51_865, Token::new("<|laughter|>", TokenKind::Added));
    let fitted = |size| Vocabulary::from_listed(tokens.clone(), Vec::new(), size);

    let padded = fitted(51_867).unwrap();
    assert_eq!(padded.special(), standard.special());
    assert_eq!(padded.decode(&[51_865, 51_866]), "<|laughter|>");
    assert_eq!(padded.tokens()[51_866].kind, TokenKind::Unnamed);
    assert!(fitted(51_865).unwrap().tokens() == standard.tokens());
    assert!(refusal(fitted(51_864)).contains("<|30.00|> the id 51864"));
}

#[test]
fn timestamps_may_be_cut_off_the_embedding() {
    let standard = Vocabulary::standard(51_865).unwrap();
    let fitted = |size| Vocabulary::from_listed(listed(&standard, 51_865), Vec::new(), size);
    for size in [50_364, 50_364 + 751] {
        assert!(fitted(size).unwrap().tokens() == &standard.tokens()[..size]);
    }
    assert!(refusal(fitted(50_363)).contains("<|notimestamps|>") && refusal(fitted(50_365)).contains("<|0.02|>"));
}

#[test]
fn pruning_moves_ids_and_drops_merges() {
    let whole = Vocabulary::miniature(300).unwrap();
    let kept = whole.tokens().iter().filter(|token| token.bytes != b" t").cloned().enumerate().collect();
    let pruned = Vocabulary::from_listed(kept, whole.merges().to_vec(), 299).unwrap();
    assert_eq!(pruned.special().end_of_text, whole.special().end_of_text - 1);
    // One merge made " t", and one went on to " th".
    assert_eq!((whole.merges().len(), pruned.merges().len()), (14, 12));
}

#[test]
fn another_models_tokenizer_is_refused() {
    let words = [(0, Token::new("a", TokenKind::Ordinary)), (2, Token::new("b", TokenKind::Ordinary))];
    assert!(refusal(Vocabulary::from_listed(words.into(), Vec::new(), 300)).contains("no <|endoftext|>"));
    assert!(refusal(Vocabulary::from_ordinary(vec![b"a".into()], 51_865)).contains("1 of the model's 51865"));
}

#[test]
fn a_checkpoint_loads_its_vocabulary_once_and_only_when_asked() {
    let (calls, log) = std::sync::mpsc::channel();
    let checkpoint = crate::miniature::checkpoint(crate::miniature::dimensions(), 0).with_vocabulary(move |size| {
        calls.send(size).unwrap();
        Vocabulary::miniature(size)
    });
    let copy = checkpoint.with_audio_positions(10).unwrap();
    assert_eq!(log.try_iter().count(), 0);
    assert!(std::ptr::eq(copy.vocabulary().unwrap(), checkpoint.vocabulary().unwrap()));
    assert_eq!(log.try_iter().collect::<Vec<_>>(), [300]);
}
