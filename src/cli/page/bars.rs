//! A bar chart, as SVG.

use std::fmt::{Result, Write};

use quick_xml::escape::escape;

pub(super) struct Bar {
    pub name: String,
    pub value: f64,
    pub is_bad: bool,
}

/// Bars on a logarithmic axis, with a line across them at a limit.
pub(super) fn plot(
    svg: &mut impl Write,
    bars: &[Bar],
    (limit, limit_name): (f64, &str),
    spell: fn(f64) -> String,
) -> Result {
    const LEFT: f64 = 70.0;
    const WIDTH: f64 = 770.0;
    const TOP: f64 = 10.0;
    const HEIGHT: f64 = 130.0;
    const MAX_LABELS: usize = 45;
    let exponents =
        bars.iter().map(|bar| bar.value).chain([limit]).map(f64::log10).filter(|exponent| exponent.is_finite());
    let (least, most) =
        exponents.fold((f64::MAX, f64::MIN), |(least, most), exponent| (least.min(exponent), most.max(exponent)));
    let (low, high) = ((least - 0.2).floor(), (most + 0.2).ceil());
    let y = |value: f64| TOP + HEIGHT * ((high - value.log10()) / (high - low)).clamp(0.0, 1.0);
    let (right, bottom, step) = (LEFT + WIDTH, TOP + HEIGHT, WIDTH / bars.len().max(12) as f64);

    writeln!(svg, "<svg viewBox=\"0 0 900 260\" role=\"img\">")?;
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
        "<path class=\"limit\" d=\"M{LEFT} {at:.1}H{right}\"/><text class=\"after\" x=\"{}\" y=\"{:.1}\">{limit_name}</text>",
        right + 4.0,
        at + 4.0
    )?;
    writeln!(svg, "</svg>")
}
