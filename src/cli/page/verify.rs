//! One target's part of `verify`'s page.

use std::fmt::{Result, Write};

use quick_xml::escape::escape;
use wgc_evaluate::LayerReport;

use super::bars::{Bar, plot};
use crate::cli::figures;
use crate::cli::verdict::Checked;

const MAX_WORDS: usize = 2000;

pub(super) fn section(html: &mut impl Write, Checked { summary, verification, files, .. }: &Checked) -> Result {
    writeln!(html, "<h2>{}</h2>", escape(summary.to_string()))?;
    verification.faults.iter().try_for_each(|fault| writeln!(html, "<p class=\"fault\">{}</p>", escape(fault)))?;
    if let Some((accuracy, first)) = verification.accuracy.as_ref().zip(verification.transcripts.as_ref()) {
        let lines = figures::lines(accuracy, verification.max_kl);
        let lines: String =
            lines.iter().map(|(label, line)| format!("<dt>{label}</dt><dd>{}</dd>\n", escape(line))).collect();
        writeln!(html, "<dl>\n{lines}</dl>")?;
        if accuracy.clips == 1 {
            transcripts(html, "Transcripts", &first.reference, &first.compiled)?;
        }
        for clip in accuracy.worst_clips.iter().filter(|_| accuracy.clips > 1) {
            transcripts(
                html,
                &format!("{} changes {:.0}% of its words", clip.name, clip.changed_words),
                &clip.reference,
                &clip.compiled,
            )?;
        }
    }

    let (graphs, bound) = (|| verification.graphs.iter(), verification.bound);
    let errors = graphs().flat_map(|graph| graph.errors(bound)).map(|(name, value, bound)| Bar {
        name,
        value,
        is_bad: value > bound,
    });
    writeln!(html, "<h3>Relative error after each layer</h3>")?;
    plot(html, &errors.collect::<Vec<_>>(), (bound, "bound"), |value| format!("{value:.1e}"))?;

    let headroom = |layer: &LayerReport| {
        Some(Bar { name: layer.name.clone(), value: layer.headroom?.into(), is_bad: layer.overflow.is_some() })
    };
    let headrooms: Vec<_> = graphs().flat_map(|graph| &graph.layers).filter_map(headroom).collect();
    writeln!(html, "<h3>Headroom below f16's 65504</h3>")?;
    if headrooms.is_empty() {
        writeln!(html, "<p>No layer computes in f16.</p>")?;
    } else {
        plot(html, &headrooms, (1.0, "overflow"), |value| format!("{value:.1}×"))?;
    }
    let Some(files) = files else { return Ok(()) };
    let (total, folder) = (files.matching.len() + files.differing.len() + files.missing.len(), escape(&files.folder));
    writeln!(html, "<h3>Files</h3>\n<p>{} of {total} in {folder} match, byte for byte.</p>", files.matching.len())
}

fn transcripts(html: &mut impl Write, heading: &str, reference: &str, compiled: &str) -> Result {
    writeln!(html, "<h3>{}</h3>\n<dl>", escape(heading))?;
    // The comparison takes memory for each pair of words.
    let [reference, compiled] =
        [reference, compiled].map(|text| Vec::from_iter(text.split_whitespace().take(MAX_WORDS)));
    let difference = diff::slice(&reference, &compiled);
    for (title, mark) in [("Reference", "del"), ("Compiled", "ins")] {
        write!(html, "<dt>{title}</dt><dd dir=\"auto\">")?;
        for change in &difference {
            match (change, mark) {
                (diff::Result::Both(word, _), _) => write!(html, "{} ", escape(**word))?,
                (diff::Result::Left(word), "del") | (diff::Result::Right(word), "ins") => {
                    write!(html, "<{mark}>{}</{mark}> ", escape(**word))?;
                }
                _ => {}
            }
        }
        writeln!(html, "</dd>")?;
    }
    writeln!(html, "</dl>")?;
    if reference.len() == MAX_WORDS { writeln!(html, "<p>These are the first {MAX_WORDS} words.</p>") } else { Ok(()) }
}

#[test]
fn markup_in_a_transcript_stays_text() {
    let mut html = String::new();
    transcripts(&mut html, "<b>", "same <script> old", "same <script> <img> new").unwrap();
    assert!(!html.contains("<script") && !html.contains("<img") && !html.contains("<b>"), "{html}");
    assert!(html.contains("<del>old</del>") && html.contains("<ins>new</ins>"), "{html}");
}
