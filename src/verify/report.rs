//! The self-contained HTML page of `--report`. All text from a model, a file or a user passes through `escape`.

use std::fmt::{Result, Write};

use quick_xml::escape::escape;

use super::Verification;
use super::decoding::Transcripts;

/// What the page says around the measurements.
pub(crate) struct Page<'a> {
    pub model: &'a str,
    pub passed: bool,
    pub verdict: &'a str,
    /// Sentences on what was and was not checked.
    pub notes: Vec<String>,
    /// Each target's description and result.
    pub targets: Vec<(String, &'a Verification)>,
}

impl std::fmt::Display for Page<'_> {
    fn fmt(&self, html: &mut std::fmt::Formatter<'_>) -> Result {
        let (model, style) = (escape(self.model), include_str!("report.css"));
        writeln!(html, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(html, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(html, "<title>wgc verify: {model}</title>\n<style>\n{style}</style>\n<h1>{model}</h1>")?;
        writeln!(
            html,
            "<p class=\"verdict {}\">{}</p>",
            if self.passed { "pass" } else { "fail" },
            escape(self.verdict)
        )?;
        for (description, verification) in &self.targets {
            writeln!(html, "<h2>{}</h2>", escape(description))?;
            section(html, verification)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(html, "<p class=\"note\">{}</p>", escape(note)))?;
        writeln!(html, "</html>")
    }
}

fn section(html: &mut impl Write, verification: &Verification) -> Result {
    verification.faults.iter().try_for_each(|fault| writeln!(html, "<p class=\"fault\">{}</p>", escape(fault)))?;
    let graphs = || verification.graphs.iter();
    let errors = graphs().flat_map(|graph| graph.errors(verification.bound));
    let errors = errors.map(|(name, value, bound)| Bar { name, value, is_bad: value > bound });
    writeln!(html, "<h3>Relative error after each layer</h3>")?;
    plot(html, &errors.collect::<Vec<_>>(), (verification.bound, "bound for layers"), |value| format!("{value:.1e}"))?;

    let headroom = |layer: &super::measure::Layer| {
        Some(Bar { name: layer.name.clone(), value: layer.headroom?.into(), is_bad: layer.overflow.is_some() })
    };
    let headrooms: Vec<_> = graphs().flat_map(|graph| &graph.layers).filter_map(headroom).collect();
    writeln!(html, "<h3>Headroom below f16's 65504</h3>")?;
    if headrooms.is_empty() {
        writeln!(html, "<p>No layer computes in f16.</p>")?;
    } else {
        plot(html, &headrooms, (1.0, "overflow"), |value| format!("{value:.1}×"))?;
    }
    if let Some(files) = &verification.files {
        let (total, folder) =
            (files.matching.len() + files.differing.len() + files.missing.len(), escape(&files.folder));
        writeln!(html, "<h3>Files</h3>\n<p>{} of {total} in {folder} match, byte for byte.</p>", files.matching.len())?;
    }
    verification.transcripts.iter().try_for_each(|pair| transcripts(html, pair))
}

fn transcripts(html: &mut impl Write, pair: &Transcripts) -> Result {
    writeln!(html, "<h3>Transcripts</h3>\n<dl>")?;
    let [reference, compiled] = [&pair.reference, &pair.compiled].map(|text| Vec::from_iter(text.split_whitespace()));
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
    writeln!(html, "</dl>\n<p>The top token is the same at {} of {} steps.</p>", pair.agreeing_steps, pair.steps)
}

struct Bar {
    name: String,
    value: f64,
    is_bad: bool,
}

/// Bars on a logarithmic axis, with a line across them at a limit.
fn plot(svg: &mut impl Write, bars: &[Bar], (limit, limit_name): (f64, &str), spell: fn(f64) -> String) -> Result {
    const LEFT: f64 = 56.0;
    const WIDTH: f64 = 840.0;
    const TOP: f64 = 10.0;
    const HEIGHT: f64 = 130.0;
    const MAX_LABELS: usize = 60;
    let exponents =
        bars.iter().map(|bar| bar.value).chain([limit]).map(f64::log10).filter(|exponent| exponent.is_finite());
    let (least, most) =
        exponents.fold((f64::MAX, f64::MIN), |(least, most), exponent| (least.min(exponent), most.max(exponent)));
    let (low, high) = ((least - 0.2).floor(), (most + 0.2).ceil());
    let y = |value: f64| TOP + HEIGHT * ((high - value.log10()) / (high - low)).clamp(0.0, 1.0);
    let (right, bottom, step) = (LEFT + WIDTH, TOP + HEIGHT, WIDTH / bars.len().max(12) as f64);

    writeln!(svg, "<svg viewBox=\"0 0 900 235\" role=\"img\">")?;
    for exponent in (low as i32..=high as i32).step_by(1 + (high - low) as usize / 8) {
        let at = y(10_f64.powi(exponent));
        write!(svg, "<path class=\"grid\" d=\"M{LEFT} {at:.1}H{right}\"/>")?;
        writeln!(svg, "<text x=\"{}\" y=\"{:.1}\">1e{exponent}</text>", LEFT - 6.0, at + 4.0)?;
    }
    for (index, bar) in bars.iter().enumerate() {
        let (x, top, name) = (LEFT + step * index as f64, y(bar.value).min(bottom - 2.0), escape(&bar.name));
        let class = if bar.is_bad { "bad" } else { "good" };
        write!(svg, "<rect class=\"{class}\" x=\"{:.1}\" y=\"{top:.1}\" ", x + step * 0.15)?;
        write!(
            svg,
            "width=\"{:.1}\" height=\"{:.1}\"><title>{name}: {}</title></rect>",
            step * 0.7,
            bottom - top,
            spell(bar.value)
        )?;
        if index % bars.len().div_ceil(MAX_LABELS) == 0 {
            write!(
                svg,
                "<text transform=\"translate({:.1} {}) rotate(-45)\">{name}</text>",
                x + step * 0.6,
                bottom + 12.0
            )?;
        }
        writeln!(svg)?;
    }
    let at = y(limit);
    writeln!(
        svg,
        "<path class=\"limit\" d=\"M{LEFT} {at:.1}H{right}\"/><text x=\"{right}\" y=\"{:.1}\">{limit_name}</text>",
        at - 4.0
    )?;
    writeln!(svg, "</svg>")
}
