//! One target's part of `verify`'s page.

use std::fmt::{Result, Write};

use quick_xml::escape::escape;
use similar::ChangeTag;

use super::bars::{Bar, plot};
use crate::cli::figures;
use crate::cli::verdict::Checked;
use crate::evaluate::{LayerReport, Question, Transcripts, Verification};

pub(super) fn section(html: &mut impl Write, Checked { summary, verification }: &Checked) -> Result {
    writeln!(html, "<h2>{}</h2>", escape(summary.to_string()))?;
    checks(html, verification)?;
    if let Some((accuracy, first)) = verification.accuracy.as_ref().zip(verification.transcripts.as_ref()) {
        writeln!(html, "<h3>Figures, with 95% intervals in brackets</h3>\n<dl>")?;
        let run_lines = verification.run.iter().flat_map(|run| figures::run_lines(run, accuracy.seconds));
        figures::lines(accuracy)
            .into_iter()
            .chain(run_lines)
            .try_for_each(|(label, line)| writeln!(html, "<dt>{label}</dt><dd>{}</dd>", escape(line)))?;
        writeln!(html, "</dl>")?;
        if accuracy.clips == 1 {
            transcripts(html, "Transcripts", first)?;
        }
        for clip in accuracy.worst_clips.iter().filter(|_| accuracy.clips > 1) {
            transcripts(
                html,
                &format!("{} changes {:.0}% of its words", clip.name, clip.changed_words),
                &clip.transcripts,
            )?;
        }
    }

    let (graphs, bound) = (|| verification.graphs.iter(), verification.bound);
    let errors = graphs().flat_map(|graph| graph.errors(bound)).map(|(name, value, bound)| Bar {
        name,
        value,
        is_bad: value > bound,
    });
    writeln!(html, "<h3>Relative error after each layer, against the original weights</h3>")?;
    plot(html, &errors.collect::<Vec<_>>(), (bound, "usual"), |value| format!("{value:.1e}"))?;

    let headroom = |layer: &LayerReport| {
        Some(Bar { name: layer.name.clone(), value: layer.headroom?.into(), is_bad: layer.overflow.is_some() })
    };
    let headrooms: Vec<_> = graphs().flat_map(|graph| &graph.layers).filter_map(headroom).collect();
    writeln!(html, "<h3>Headroom in f16</h3>")?;
    if headrooms.is_empty() {
        return writeln!(html, "<p>No layer computes in f16.</p>");
    }
    plot(html, &headrooms, (1.0, "overflow"), |value| format!("{value:.1}×"))
}

fn checks(html: &mut impl Write, verification: &Verification) -> Result {
    for question in Question::ALL {
        writeln!(html, "<h3>{question} {}</h3>\n<dl class=\"checks\">", figures::answer(verification, question))?;
        for check in verification.checks.iter().filter(|check| check.question == question) {
            write!(
                html,
                "<dt>{} {}</dt><dd>{}",
                if check.passed { "✓" } else { "✗" },
                check.name,
                escape(&check.detail)
            )?;
            check
                .fault
                .iter()
                .try_for_each(|fault| write!(html, "<p class=\"fault\">{}</p>", escape(&fault.message)))?;
            writeln!(html, "</dd>")?;
        }
        writeln!(html, "</dl>")?;
    }
    Ok(())
}

fn transcripts(html: &mut impl Write, heading: &str, transcripts: &Transcripts) -> Result {
    writeln!(html, "<h3>{}</h3>\n<dl>", escape(heading))?;
    transcripts
        .text
        .iter()
        .try_for_each(|text| writeln!(html, "<dt>True text</dt><dd dir=\"auto\">{}</dd>", escape(text)))?;
    for window in &transcripts.windows {
        if transcripts.windows.len() > 1 || window.derailed.is_some() {
            writeln!(html, "<dt class=\"window\">{}</dt>", figures::window(window))?;
        }
        difference(html, &window.reference, &window.compiled)?;
    }
    writeln!(html, "</dl>")
}

fn difference(html: &mut impl Write, reference: &str, compiled: &str) -> Result {
    let [reference, compiled] = [reference, compiled].map(|text| Vec::from_iter(text.split_whitespace()));
    let edits = similar::capture_diff_slices(similar::Algorithm::Myers, &reference, &compiled);
    for (title, tag) in [("Reference", "del"), ("Compiled", "ins")] {
        write!(html, "<dt>{title}</dt><dd dir=\"auto\">")?;
        for change in edits.iter().flat_map(|edit| edit.iter_changes(&reference, &compiled)) {
            match (change.tag(), tag, escape(change.value())) {
                (ChangeTag::Equal, _, word) => write!(html, "{word} ")?,
                (ChangeTag::Delete, "del", word) | (ChangeTag::Insert, "ins", word) => {
                    write!(html, "<{tag}>{word}</{tag}> ")?
                }
                _ => {}
            }
        }
        writeln!(html, "</dd>")?;
    }
    Ok(())
}

#[test]
fn markup_in_a_transcript_stays_text() {
    let mut html = String::new();
    difference(&mut html, "same <script> old", "same <script> <img> new").unwrap();
    assert!(!html.contains("<script") && !html.contains("<img"), "{html}");
    assert!(html.contains("<del>old</del>") && html.contains("<ins>new</ins>"), "{html}");
}
