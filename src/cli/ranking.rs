//! The result of comparing a target's modes, as JSON and as text.

use std::fmt;

use serde::Serialize;
use wgc_evaluate::Accuracy;

use super::jobs::Summary;
use super::listening::Audio;
use super::model::Identity;
use super::verdict::CAVEAT;
use super::{console, figures};

#[derive(Serialize)]
pub(super) struct Ranking<'a> {
    #[serde(flatten)]
    pub identity: &'a Identity,
    pub audio: Audio,
    pub max_wer_increase: f64,
    pub rows: Vec<Row>,
    /// The smallest row that passes and keeps within the limit.
    pub recommended: Option<usize>,
    /// What compiles that row.
    pub command: Option<String>,
    pub warnings: &'a [String],
}

#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    pub summary: Summary,
    /// The size of all the files.
    pub bytes: u64,
    pub accuracy: Accuracy,
    /// Whether `verify` would pass it.
    pub passed: bool,
    pub faults: Vec<String>,
}

impl Row {
    pub fn name(&self) -> &str {
        self.summary.quantization.as_deref().unwrap_or(&self.summary.precision)
    }
}

impl Ranking<'_> {
    pub fn title(&self) -> String {
        format!("{} for {}, on {}", self.rows[0].summary.format, self.rows[0].summary.consumer, self.audio)
    }

    /// What the limit is on.
    pub fn measure(&self) -> &'static str {
        if self.rows[0].accuracy.wer.is_some() { "rise in word errors" } else { "changed words" }
    }

    /// The headings, and then each row.
    pub fn table(&self) -> Vec<[String; 8]> {
        let cells = |row: &Row| {
            let accuracy = &row.accuracy;
            let with_texts = |cell: String| if accuracy.wer.is_some() { cell } else { "-".into() };
            [
                format!("{}{}", row.name(), if row.passed { "" } else { " (fails)" }),
                console::size(row.bytes),
                figures::kl(accuracy.kl),
                format!("{:.1}%", accuracy.flips),
                format!("{:.1}%{}", accuracy.changed_words, figures::interval(accuracy.changed_words_interval)),
                with_texts(format!("{:.1}%", accuracy.wer.unwrap_or_default())),
                with_texts(format!(
                    "{:+.1}{}",
                    accuracy.wer_increase(),
                    figures::interval(accuracy.wer_change_interval)
                )),
                accuracy.timestamps.as_ref().map_or("-".into(), |ends| format!("{} of {}", ends.lost, ends.segments)),
            ]
        };
        let headings = ["mode", "size", "KL", "flips", "changed words", "word errors", "rise", "ends lost"];
        [headings.map(String::from)].into_iter().chain(self.rows.iter().map(cells)).collect()
    }

    /// What a reader needs to weigh the table.
    pub fn notes(&self) -> Vec<String> {
        let accuracy = &self.rows[0].accuracy;
        let mut notes =
            Vec::from_iter(accuracy.reference_wer.map(|wer| format!("The reference has {wer:.1}% word errors.")));
        notes.push(match accuracy.clips {
            1 => "One clip says little: give a folder of your own speech with --audio.".into(),
            _ => "In brackets is where each figure would lie, 19 times in 20, for other clips like these.".into(),
        });
        notes.extend(figures::unit_note(accuracy).map(|note| format!("Here {note}.")));
        notes
            .extend(self.rows.iter().filter_map(|row| Some(format!("{} fails: {}.", row.name(), row.faults.first()?))));
        notes.push(CAVEAT.into());
        notes
    }

    pub fn advice(&self) -> String {
        let limit = format!("its {} within {} points", self.measure(), self.max_wer_increase);
        let Some(row) = self.recommended.map(|index| &self.rows[index]) else {
            return format!("No mode passes with {limit}.");
        };
        let is_unsure = figures::change(&row.accuracy).1.is_some_and(|[_, high]| high > self.max_wer_increase);
        let doubt =
            if is_unsure { " Its interval reaches past that, so more clips could change the choice." } else { "" };
        format!("Recommended: {}, at {} the smallest with {limit}.{doubt}", row.name(), console::size(row.bytes))
    }
}

impl fmt::Display for Ranking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n{}\n{}\n\n{}",
            self.title(),
            console::table(&self.table()),
            self.notes().join("\n"),
            self.advice()
        )?;
        self.command.iter().try_for_each(|command| write!(f, "\n  {command}"))
    }
}
