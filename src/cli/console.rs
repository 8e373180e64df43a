//! Results go to stdout. Progress, warnings and errors go to stderr, plain unless that is a terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use super::failure::{Failure, Outcome};

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// Prints a result. A reader that has gone away has all that it wanted.
pub(super) fn print(text: impl Display) -> Outcome {
    HAS_PRINTED.store(true, Ordering::SeqCst);
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::Input(format!("cannot print: {error}"))),
        _ => Ok(()),
    }
}

/// Under `--json`, stdout has one JSON value: the result if there was one, and otherwise this.
pub(super) fn print_error_as_json(kind: &str, message: &str) {
    // The arguments may have failed to parse.
    let wants_json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if wants_json && !HAS_PRINTED.load(Ordering::SeqCst) {
        _ = print(format_args!("{:#}", serde_json::json!({"error": {"kind": kind, "message": message}})));
    }
}

/// Text from a model or a file's name, without the control characters that a terminal would obey.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A size in decimal units.
pub(super) fn size(bytes: u64) -> String {
    match bytes as f64 {
        ..1e3 => format!("{bytes} B"),
        bytes @ ..1e6 => format!("{:.1} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.2} GB", bytes / 1e9),
    }
}

/// Indented lines, with the first column to the left and the others to the right.
pub(super) fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let others: String = row.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        format!("  {:<1$}{others}", row[0], widths[0]).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub(super) struct Console {
    pub quiet: bool,
    /// Each warning and note so far, for `--json`.
    pub warnings: Vec<String>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, warnings: Vec::new() }
    }

    /// Prints why a command failed, unless its result has said so.
    pub fn fail(failure: &Failure) -> ExitCode {
        if !matches!(failure, Failure::Reported) {
            _ = writeln!(io::stderr(), "error: {}", printable(&failure.to_string()));
        }
        print_error_as_json(failure.kind(), &failure.to_string());
        ExitCode::from(failure.exit_code())
    }

    /// Leaves the line of a bar that cannot be cleared any more.
    pub fn end_progress() {
        if io::stderr().is_terminal() {
            _ = writeln!(io::stderr());
        }
    }

    /// Prints a warning, unless it has been printed.
    pub fn warn(&mut self, message: &str) {
        self.remark("warning", message);
    }

    /// The same for a choice that wgc made, which needs no action.
    pub fn note(&mut self, message: &str) {
        self.remark("note", message);
    }

    fn remark(&mut self, label: &str, message: &str) {
        if !self.warnings.iter().any(|earlier| earlier == message) {
            self.warnings.push(message.into());
            if !self.quiet {
                _ = writeln!(io::stderr(), "{label}: {}", printable(message));
            }
        }
    }

    /// Prints a command's result, as JSON or for people.
    pub fn report(&self, as_json: bool, report: &(impl Display + serde::Serialize)) -> Outcome {
        match (as_json, self.quiet) {
            (true, _) => print(serde_json::to_string_pretty(report).expect("a report's keys are strings")),
            (_, false) => print(printable(&report.to_string())),
            _ => Ok(()),
        }
    }
}
