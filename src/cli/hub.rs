//! Shows how a download is going.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::console::{self, Console, printable};

/// In a log, only a download this large gets a line.
const NOTABLE_BYTES: u64 = 10 << 20;

pub(super) struct Progress {
    console: Console,
    bar: ProgressBar,
}

impl Progress {
    pub(super) fn new(quiet: bool) -> Self {
        Self { console: Console::new(quiet), bar: ProgressBar::hidden() }
    }
}

impl wgc_hub::Observer for Progress {
    fn start(&mut self, file: &str, size: u64) {
        if self.console.quiet {
            return;
        }
        if io::stderr().is_terminal() {
            let style = ProgressStyle::with_template(
                "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
            );
            let bar = ProgressBar::new(size).with_style(style.expect("the template is valid"));
            self.bar = bar.with_message(printable(file)).with_finish(ProgressFinish::AndClear);
        } else if size >= NOTABLE_BYTES {
            _ = writeln!(io::stderr(), "downloading {} ({})", printable(file), console::size(size));
        }
    }

    fn advance(&mut self, received: u64) {
        self.bar.set_position(received);
    }

    fn warn(&mut self, message: &str) {
        self.bar.suspend(|| self.console.warn(message));
    }
}
