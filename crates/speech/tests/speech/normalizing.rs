use std::collections::HashMap;

use wgc_speech::{Errors, Normalizer};

fn english(text: &str) -> String {
    let spellings = HashMap::from([("colour".to_owned(), "color".to_owned())]);
    Normalizer::new(spellings).units(text, Some("en")).to_string()
}

/// Each right side is what transformers gives.
#[test]
fn english_is_normalized_as_whisper_does() {
    for (text, wanted) in [
        ("Um, Mr. Hale's colour [noise] (laughs) centre!", "mister hale is color centre"),
        ("She'd been told we won't, and couldn't've", "she had been told we will not and could not have"),
        ("A naïve Œuvre in Łódź", "a naive oeuvre in lodz"),
        ("two million three hundred and five thousand and twelve", "2305012"),
        ("nineteen eighty-four, in the nineteen sixties", "1984 in the 1960s"),
        ("ten one or double oh seven", "101 or 007"),
        ("the twenty-first, the 22 nd and the hundredth", "the 21st the 22nd and the 100th"),
        ("twenty dollars and five cents, or $0.50", "$20.05 or ¢50"),
        ("$1,200 or £2.5 million", "$1200 or £2500000"),
        ("minus three point one four per cent", "-3.14%"),
        ("two and a half thousand in an hour and a half", "2500 in an hour and a half"),
        ("one of 1.5, 3.0 and 10km", "one of one.5 3 and 10 km"),
        ("the point is 100 % plus tax", "the point is 100 plus tax"),
    ] {
        assert_eq!(english(text), wanted);
    }
}

#[test]
fn a_curly_apostrophe_is_an_apostrophe() {
    assert_eq!(english("‘I don’t,’ she said"), english("'I don't,' she said"));
}

#[test]
fn a_number_of_any_length_survives() {
    let digits = "9".repeat(60);
    assert_eq!(english(&format!("{digits} million")), format!("{digits} 1000000"));
}

#[test]
fn rules_join_spellings_and_keep_words_apart() {
    let units = |text| Normalizer::new(HashMap::new()).units(text, Some("en"));
    assert_eq!(
        units("grey neighbours travelled to the centre, organising a defence programme and practising"),
        units("gray neighbors traveled to the center, organizing a defense program and practicing")
    );
    for (a, b) in [("four", "for"), ("filled", "filed"), ("scoured", "scored"), ("prise", "prize"), ("shoes", "shes")] {
        assert_ne!(units(a), units(b));
    }
}

#[test]
fn other_languages_keep_their_accents_and_numbers() {
    let units = Normalizer::new(HashMap::new()).units("L'été [bruit] à 1,5 ﬁn — ten!", Some("fr"));
    assert_eq!((units.to_string().as_str(), units.are_characters()), ("l été à 1 5 fin ten", false));
}

#[test]
fn scripts_without_spaces_are_counted_in_characters() {
    let normalizer = Normalizer::new(HashMap::new());
    for language in [Some("zh"), None] {
        let wanted = normalizer.units("今天，天气很好。", language);
        let errors = |got| Errors::between(&wanted, &normalizer.units(got, language));
        assert!(wanted.are_characters());
        assert_eq!((errors("今天 天气 真好"), errors("ok").errors), (Errors { errors: 1, total: 6 }, 6));
    }
    assert!(!normalizer.units("The word 好", None).are_characters());
}
