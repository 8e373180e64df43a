//! Results go to stdout. Progress, warnings and errors go to stderr, plain unless that is a terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Failure, Outcome};

/// The exit code of a process that Ctrl-C ended.
pub(super) const INTERRUPTED: u8 = 130;

/// Prints a result. A reader that has gone away has all that it wanted.
pub(super) fn print(text: impl Display) -> Outcome {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::Input(format!("cannot print: {error}"))),
        _ => Ok(()),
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

pub(super) struct Console {
    pub quiet: bool,
    /// Each warning so far, for `--json`.
    pub warnings: Vec<String>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, warnings: Vec::new() }
    }

    pub fn error(message: &str) {
        _ = writeln!(io::stderr(), "error: {}", printable(message));
    }

    /// Prints a warning, unless it has been printed.
    pub fn warn(&mut self, message: &str) {
        if !self.warnings.iter().any(|earlier| earlier == message) {
            self.warnings.push(message.into());
            if !self.quiet {
                _ = writeln!(io::stderr(), "warning: {}", printable(message));
            }
        }
    }

    /// A bar that shows only on a terminal, and goes when it is dropped.
    pub fn progress(&self, length: u64, activity: &'static str) -> ProgressBar {
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(length) };
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}%").expect("the template is valid");
        bar.with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear)
    }
}
