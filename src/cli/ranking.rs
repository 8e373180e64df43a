//! The result of comparing a target's modes, as JSON and as text.

use std::fmt;

use serde::Serialize;

use super::model::Identity;
use super::speech::Audio;
use super::summary::Summary;
use super::verdict::caveat;
use super::{console, figures};
use crate::ByteSize;
use crate::evaluate::{self, Accuracy, Check, Run};

/// The last two are of the real runtime.
const HEADINGS: [&str; 10] =
    ["mode", "size", "KL", "changed words", "word errors", "rise", "derailed", "estimate", "run errors", "speed"];
/// Rows are printed one by one, so the columns cannot be fitted to them.
const WIDTHS: [usize; 10] = [13, 9, 7, 21, 11, 20, 8, 8, 10, 7];

#[derive(Serialize)]
pub(super) struct Ranking<'a> {
    #[serde(flatten)]
    pub identity: &'a Identity,
    pub audio: Audio,
    pub max_wer_increase: f64,
    /// False after Ctrl-C.
    pub complete: bool,
    pub rows: Vec<Row>,
    pub recommended: Option<usize>,
    /// What compiles that row.
    pub command: Option<String>,
    /// Why no row is recommended.
    pub no_advice: Option<String>,
    pub warnings: &'a [String],
}

#[derive(Serialize)]
pub(super) struct Row {
    /// As it was typed.
    pub model: String,
    name: String,
    /// Whether it is one of several models.
    #[serde(skip)]
    is_named: bool,
    #[serde(flatten)]
    pub summary: Summary,
    /// The size of what ships.
    pub bytes: u64,
    pub accuracy: Accuracy,
    pub estimated_rise: f64,
    /// Whether `verify` would pass it.
    pub passed: bool,
    checks: Vec<Check>,
    faults: Vec<String>,
    run: Option<Run>,
    /// Whether the user gave a precision that this row uses.
    #[serde(skip)]
    pub asks_precision: bool,
}

/// One line of the table, with room for a model's name of this length.
pub(super) fn line(cells: &[impl AsRef<str>], name_len: usize) -> String {
    let others = cells.iter().zip(WIDTHS).skip(1).map(|(cell, width)| format!("  {:>width$}", cell.as_ref()));
    format!("  {:<2$}{}", cells[0].as_ref(), String::from_iter(others), WIDTHS[0] + name_len)
}

impl Row {
    pub fn of(row: &evaluate::Row, identity: &Identity, is_named: bool) -> Self {
        Self {
            model: identity.model.clone(),
            name: identity.name.clone(),
            is_named,
            summary: Summary::of(row.compiled),
            bytes: row.compiled.shipped_bytes(),
            accuracy: row.accuracy.clone(),
            estimated_rise: row.estimated_rise,
            passed: row.verification.passed,
            checks: row.verification.checks.clone(),
            faults: row.verification.faults.clone(),
            run: row.verification.run.clone(),
            asks_precision: row.compiled.request.settings.precision.is_some(),
        }
    }

    /// The mode, after the model's name if there are several.
    pub fn label(&self) -> String {
        if self.is_named { format!("{} {}", self.name, self.summary.name()) } else { self.summary.name().into() }
    }

    pub fn title(&self, audio: &Audio) -> String {
        format!("{} for {}, on {audio}", self.summary.format, self.summary.consumer)
    }

    pub fn headings(&self) -> &'static [&'static str] {
        &HEADINGS[..HEADINGS.len() - if self.run.is_some() { 0 } else { 2 }]
    }

    pub fn cells(&self) -> Vec<String> {
        let accuracy = &self.accuracy;
        let with_texts = |cell: String| if accuracy.wer.is_some() { cell } else { "-".into() };
        let mut cells = vec![
            format!("{}{}", self.label(), if self.passed { "" } else { " (fails)" }),
            console::size(self.bytes),
            figures::kl(accuracy.kl),
            format!("{:.1}%{}", accuracy.changed_words, figures::interval(accuracy.changed_words_interval)),
            with_texts(format!("{:.1}%", accuracy.wer.unwrap_or_default())),
            with_texts(format!("{:+.1}{}", accuracy.wer_increase(), figures::interval(accuracy.wer_change_interval))),
            accuracy.derailed.to_string(),
            format!("{:+.2}", self.estimated_rise),
        ];
        if let Some(run) = &self.run {
            let errors = run.wer.or(run.changed_words).map(|rate| format!("{rate:.1}%"));
            cells.extend([errors, figures::speed(run, accuracy.seconds)].map(|cell| cell.unwrap_or("-".into())));
        }
        cells
    }
}

impl Ranking<'_> {
    /// What the limit is on.
    pub fn measure(&self) -> &'static str {
        if self.rows[0].accuracy.wer.is_some() { "rise in word errors" } else { "share of changed words" }
    }

    /// How many points of word errors a row's model has in f32, beyond the best model's.
    pub fn handicap(&self, row: &Row) -> f64 {
        let fewest = self.rows.iter().filter_map(|row| row.accuracy.reference_wer).fold(f64::INFINITY, f64::min);
        row.accuracy.reference_wer.map_or(0.0, |wer| wer - fewest)
    }

    /// What a reader needs to weigh the table.
    pub fn notes(&self) -> Vec<String> {
        let accuracy = &self.rows[0].accuracy;
        let reference = |rows: &[Row]| {
            let name = if rows[0].is_named { &format!("In f32, {}", rows[0].name) } else { "The reference" };
            Some(format!("{name} has {:.1}% word errors.", rows[0].accuracy.reference_wer?))
        };
        let mut notes = Vec::from_iter(self.rows.chunk_by(|a, b| a.model == b.model).filter_map(reference));
        notes.push(format!(
            "The estimate is the likeliest {}, from the KL and the {} words together.",
            self.measure(),
            accuracy.words
        ));
        notes.push(match accuracy.clips {
            1 => "One clip says little: give a folder of your own speech with --audio.".into(),
            _ => "In brackets is where each figure would lie, 19 times in 20, for other clips like these.".into(),
        });
        notes.extend(figures::unit_note(accuracy).map(|note| format!("Here {note}.")));
        let own_fault = |row: &Row| {
            let fault = row.faults.iter().find(|&fault| self.no_advice.as_ref() != Some(fault))?;
            Some(format!("{} fails: {fault}.", row.label()))
        };
        notes.extend(self.rows.iter().filter_map(own_fault));
        notes.extend(self.rows[0].run.iter().map(|run| {
            format!(
                "The last two columns are of {} itself. Speed is seconds of speech for each second.",
                figures::runtime(run)
            )
        }));
        notes.push(caveat(self.rows[0].run.is_some()).into());
        notes
    }

    pub fn advice(&self) -> String {
        let Some(row) = self.recommended.map(|index| &self.rows[index]) else {
            return format!("No mode is recommended: {}.", self.no_advice.as_deref().unwrap_or_default());
        };
        let (limit, measure) = (self.max_wer_increase, self.measure());
        let reason = match (row.summary.max_size.map(ByteSize), row.is_named) {
            (Some(size), true) => format!("the one with the fewest estimated word errors that fits {size}"),
            (Some(size), false) => format!("the most faithful that fits {size}"),
            (None, true) => format!("the smallest whose estimated word errors are within {limit} points of the fewest"),
            (None, false) => format!("the smallest whose estimated {measure} is within {limit} points"),
        };
        format!("Recommended: {}, at {} {reason}.", row.label(), console::size(row.bytes))
    }
}

/// What follows the rows, which were printed as they came.
impl fmt::Display for Ranking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}\n\n{}", self.notes().join("\n"), self.advice())?;
        self.command.iter().try_for_each(|command| write!(f, "\n  {command}"))
    }
}
