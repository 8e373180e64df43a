use std::collections::HashMap;

use wgc_speech::{Errors, Normalizer, interval};

fn errors(wanted: &str, got: &str) -> Errors {
    let normalizer = Normalizer::new(HashMap::new());
    Errors::between(&normalizer.units(wanted, Some("de")), &normalizer.units(got, Some("de")))
}

fn textbook_distance(wanted: &[String], got: &[String]) -> usize {
    let mut row: Vec<_> = (0..=got.len()).collect();
    for word in wanted {
        let above = row.clone();
        row[0] += 1;
        for at in 0..got.len() {
            row[at + 1] = (above[at] + usize::from(*word != got[at])).min(above[at + 1] + 1).min(row[at] + 1);
        }
    }
    row[got.len()]
}

#[test]
fn errors_are_the_edit_distance() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (longest, vocabulary) = (random.choice([5, 80, 400]).unwrap(), random.choice([2, 20, 2000]).unwrap());
        let mut words =
            || -> Vec<_> { (0..random.u32(..longest)).map(|_| random.u32(..vocabulary).to_string()).collect() };
        let (wanted, got) = (words(), words());
        let distance = textbook_distance(&wanted, &got);
        assert_eq!(errors(&wanted.join(" "), &got.join(" ")), Errors { errors: distance, total: wanted.len() });
    }
}

#[test]
fn an_hour_of_words_is_counted() {
    let transcript = |wrong: &str| (0..1000).map(|at| format!("{at} b c d {wrong} f g h i j ")).collect::<String>();
    assert_eq!(errors(&transcript("e"), &transcript("x y")), Errors { errors: 2000, total: 10_000 });
}

#[test]
fn errors_add_up_and_an_empty_text_counts_its_insertions() {
    let empty = errors("[music]", "a b");
    assert_eq!((empty, empty.percent()), (Errors { errors: 2, total: 0 }, None));
    assert_eq!([errors("a b c", "a c"), empty, errors("a", "a")].into_iter().sum::<Errors>().percent(), Some(75.0));
}

#[test]
fn an_interval_is_reproducible_and_as_wide_as_theory_says() {
    // 400 tosses of a coin have a standard error of 2.5 points.
    let clips = [(0.0, 1.0), (1.0, 1.0)].repeat(200);
    let [low, high] = interval(&clips).unwrap();
    assert!((low - 45.1).abs() < 0.5 && (high - 54.9).abs() < 0.5, "{low} {high}");
    assert_eq!(interval(&clips), Some([low, high]));
    assert_eq!(interval(&[(-1.0, 10.0), (-2.0, 20.0)]), Some([-10.0, -10.0]));
}

#[test]
fn an_interval_takes_two_clips_that_count() {
    for clips in [&[][..], &[(1.0, 5.0)], &[(1.0, 5.0), (0.0, 0.0)], &[(1.0, 0.0), (1.0, 0.0)]] {
        assert_eq!(interval(clips), None);
    }
}

#[test]
fn character_errors_count_spaces() {
    let normalizer = Normalizer::new(HashMap::new());
    let [wanted, got] = ["ab cd", "abcx"].map(|text| normalizer.units(text, Some("de")));
    assert_eq!(Errors::in_characters(&wanted, &got), Errors { errors: 2, total: 5 });
}
