//! `compare`'s page: size against accuracy.

use std::fmt::{Result, Write};

use quick_xml::escape::escape;

use crate::cli::figures;
use crate::cli::ranking::Ranking;

const LEFT: f64 = 56.0;
const RIGHT: f64 = 890.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = 300.0;
/// The height of a line of text.
const LINE: f64 = 13.0;

pub(super) fn section(html: &mut impl Write, ranking: &Ranking) -> Result {
    ranking.command.iter().try_for_each(|command| writeln!(html, "<pre>{}</pre>", escape(command)))?;
    writeln!(html, "<h2>{}</h2>", escape(ranking.title()))?;
    plot(html, ranking)?;
    writeln!(html, "<div class=\"wide\"><table>")?;
    for (index, cells) in ranking.table().iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let class = if ranking.recommended.map(|row| row + 1) == Some(index) { " class=\"chosen\"" } else { "" };
        let cells: String = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect();
        writeln!(html, "<tr{class}>{cells}</tr>")?;
    }
    writeln!(html, "</table></div>")
}

/// Round numbers, evenly spaced, that span zero and all of `values`.
fn ticks(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let (low, high) = values.fold((0.0_f64, 0.5_f64), |(low, high), value| (low.min(value), high.max(value)));
    let decade = 10_f64.powf(((high - low) / 8.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * decade)
        .find(|step| high - low <= 8.0 * step)
        .unwrap_or(10.0 * decade);
    ((low / step).floor() as i32..=(high / step).ceil() as i32).map(|index| f64::from(index) * step).collect()
}

/// A point for each mode, with its interval, and the limit as a line.
fn plot(svg: &mut impl Write, ranking: &Ranking) -> Result {
    let points: Vec<_> =
        ranking.rows.iter().map(|row| (row.bytes as f64 / 1e6, figures::change(&row.accuracy))).collect();
    let heights = points
        .iter()
        .flat_map(|(_, (change, interval))| [*change].into_iter().chain(interval.iter().flatten().copied()));
    let (sizes, changes) =
        (ticks(points.iter().map(|(size, _)| size * 1.08)), ticks(heights.chain([ranking.max_wer_increase])));
    let share = |value: f64, ticks: &[f64]| (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0]);
    let x = |size: f64| LEFT + (RIGHT - LEFT) * share(size, &sizes);
    let y = |change: f64| BOTTOM + (TOP - BOTTOM) * share(change, &changes);

    writeln!(svg, "<svg viewBox=\"0 0 900 325\" role=\"img\">")?;
    writeln!(svg, "<text class=\"after\" x=\"0\" y=\"12\">{}, in points</text>", ranking.measure())?;
    for &change in &changes {
        let at = y(change);
        write!(svg, "<path class=\"grid\" d=\"M{LEFT} {at:.1}H{RIGHT}\"/>")?;
        writeln!(svg, "<text x=\"{}\" y=\"{:.1}\">{}</text>", LEFT - 6.0, at + 4.0, change as f32)?;
    }
    for &size in &sizes[1..] {
        write!(svg, "<path class=\"grid\" d=\"M{:.1} {TOP}V{BOTTOM}\"/>", x(size))?;
        writeln!(svg, "<text x=\"{:.1}\" y=\"{}\">{} MB</text>", x(size) + 8.0, BOTTOM + 16.0, size as f32)?;
    }
    let limit = y(ranking.max_wer_increase);
    writeln!(
        svg,
        "<path class=\"limit\" d=\"M{LEFT} {limit:.1}H{RIGHT}\"/><text class=\"after\" x=\"{}\" y=\"{:.1}\">limit</text>",
        LEFT + 4.0,
        limit - 4.0
    )?;

    let mut labels: Vec<(f64, f64)> = Vec::new();
    for (index, (row, &(size, (change, interval)))) in ranking.rows.iter().zip(&points).enumerate() {
        let (across, down) = (x(size), y(change));
        interval.iter().try_for_each(|&[low, high]| {
            write!(svg, "<path class=\"range\" d=\"M{across:.1} {:.1}V{:.1}\"/>", y(low), y(high))
        })?;
        let class = if ranking.recommended == Some(index) {
            "best"
        } else if row.passed {
            "good"
        } else {
            "bad"
        };
        write!(svg, "<circle class=\"{class}\" cx=\"{across:.1}\" cy=\"{down:.1}\" r=\"5\"/>")?;
        let is_free = |height: &f64| {
            labels.iter().all(|(left, top)| (left - across).abs() > 4.0 * LINE || (top - height).abs() >= LINE)
        };
        let height = (0..).map(|lines| down - 6.0 - f64::from(lines) * LINE).find(is_free).unwrap_or(down);
        writeln!(
            svg,
            "<text class=\"after\" x=\"{:.1}\" y=\"{height:.1}\">{}</text>",
            across + 7.0,
            escape(row.name())
        )?;
        labels.push((across, height));
    }
    writeln!(svg, "</svg>")
}
