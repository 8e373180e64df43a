//! `compare`'s page: size against accuracy.

use std::cmp::Reverse;
use std::fmt::{Result, Write};

use quick_xml::escape::escape;

use crate::cli::ranking::{Ranking, Row};

const LEFT: f64 = 56.0;
const RIGHT: f64 = 860.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 300.0;
/// The width of a letter in a label, at most.
const LETTER: f64 = 9.0;

pub(super) fn section(html: &mut impl Write, ranking: &Ranking) -> Result {
    ranking.command.iter().try_for_each(|command| writeln!(html, "<pre>{}</pre>", escape(command)))?;
    writeln!(html, "<h2>{}</h2>", escape(ranking.rows[0].title(&ranking.audio)))?;
    plot(html, ranking)?;
    writeln!(html, "<div class=\"wide\"><table>")?;
    let headings = Vec::from_iter(ranking.rows[0].headings().iter().map(|heading| heading.to_string()));
    for (index, cells) in [headings].into_iter().chain(ranking.rows.iter().map(Row::cells)).enumerate() {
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

/// For each mode, a point at its estimate and a ring at what was counted, with that interval. The limit is a line.
fn plot(svg: &mut impl Write, ranking: &Ranking) -> Result {
    let megabytes = |row: &Row| row.bytes as f64 / 1e6;
    let heights = ranking.rows.iter().flat_map(|row| {
        let interval = row.accuracy.wer_increase_interval().unwrap_or_default();
        [row.estimated_rise, row.accuracy.wer_increase(), interval[0], interval[1]]
            .map(|rise| rise + ranking.handicap(row))
    });
    let sizes = ticks(ranking.rows.iter().map(megabytes));
    let changes = ticks(heights.chain([ranking.max_wer_increase]).filter(|height| height.is_finite()));
    let share = |value: f64, ticks: &[f64]| (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0]);
    let x = |size: f64| LEFT + (RIGHT - LEFT) * share(size, &sizes);
    let y = |change: f64| BOTTOM + (TOP - BOTTOM) * share(change, &changes);

    writeln!(svg, "<svg viewBox=\"0 0 900 325\" role=\"img\">")?;
    writeln!(
        svg,
        "<text class=\"after\" x=\"0\" y=\"12\">{}, in points: ● estimated, ○ counted</text>",
        ranking.measure()
    )?;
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
        RIGHT + 4.0,
        limit + 4.0
    )?;

    // The labels stand in one line above the plot. From the right, each is pushed left until it is clear of the last.
    let mut free_until = RIGHT + 40.0;
    let mut by_size = Vec::from_iter(ranking.rows.iter().enumerate());
    by_size.sort_by_key(|(_, row)| Reverse(row.bytes));
    let widths = Vec::from_iter(by_size.iter().map(|(_, row)| LETTER * (row.label().chars().count() + 1) as f64));
    for (place, &(index, row)) in by_size.iter().enumerate() {
        let y = |rise: f64| y(rise + ranking.handicap(row));
        let (across, half) = (x(megabytes(row)), widths[place] / 2.0);
        let label = across.max(widths[place + 1..].iter().sum::<f64>() + half).min(free_until - half);
        free_until = label - half;
        let (counted, estimated) = (y(row.accuracy.wer_increase()), y(row.estimated_rise).max(TOP));
        write!(svg, "<path class=\"leader\" d=\"M{label:.1} {}L{across:.1} {TOP}V{estimated:.1}\"/>", TOP - 20.0)?;
        write!(svg, "<text class=\"middle\" x=\"{label:.1}\" y=\"{}\">{}</text>", TOP - 25.0, escape(row.label()))?;
        if let Some([low, high]) = row.accuracy.wer_increase_interval() {
            write!(svg, "<path class=\"range\" d=\"M{across:.1} {:.1}V{:.1}\"/>", y(low), y(high))?;
        }
        let class = match (ranking.recommended == Some(index), row.passed) {
            (true, _) => "best",
            (_, true) => "good",
            _ => "bad",
        };
        write!(svg, "<circle class=\"counted\" cx=\"{across:.1}\" cy=\"{counted:.1}\" r=\"3\"/>")?;
        writeln!(svg, "<circle class=\"{class}\" cx=\"{across:.1}\" cy=\"{estimated:.1}\" r=\"5\"/>")?;
    }
    writeln!(svg, "</svg>")
}
