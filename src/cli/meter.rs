//! Shows how far a long run has come and how long is left: as a bar on a terminal, and now and then as a line in a log.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const SECONDS_BETWEEN_LINES: u64 = 30;

pub(super) struct Meter {
    bar: ProgressBar,
    /// In a log, how many lines are out.
    lines: Option<AtomicU64>,
}

impl Meter {
    pub fn new(steps: usize, quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg:24} {wide_bar} {percent:>3}%, {eta} left");
        let target = if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bar = ProgressBar::with_draw_target(Some(steps as u64), target);
        let bar = bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(250));
        Self { bar, lines: (!quiet && !io::stderr().is_terminal()).then(AtomicU64::default) }
    }

    pub fn start(&self, activity: &str) {
        self.bar.set_message(activity.to_owned());
    }

    pub fn step(&self) {
        let bar = &self.bar;
        bar.inc(1);
        // The number of steps is an estimate.
        let (done, all) = (bar.position(), bar.length().unwrap_or(0).max(bar.position()));
        bar.set_length(all);
        let due = bar.elapsed().as_secs() / SECONDS_BETWEEN_LINES;
        if self.lines.as_ref().is_some_and(|lines| lines.fetch_max(due, Ordering::Relaxed) < due) {
            let left = HumanDuration(bar.elapsed().mul_f64((all - done) as f64 / done as f64));
            _ = writeln!(io::stderr(), "{}: {}%, about {left} left", bar.message(), 100 * done / all);
        }
    }
}
