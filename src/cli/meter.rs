//! Shows how far a long task has come and how long is left: as a bar on a terminal, and now and then as a line in a log.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::interrupt;
use crate::Progress;

/// In a log, the first line comes after this many seconds, and then one after each further period.
const FIRST_LINE: u64 = 3;
const PERIOD: u64 = 30;

pub(super) struct Meter {
    bar: ProgressBar,
    /// In a log, the second at which the next line is due.
    next_line: Option<AtomicU64>,
}

impl Meter {
    pub fn new(quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}%, {eta} left");
        let target = if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bar = ProgressBar::with_draw_target(None, target).with_style(style.expect("the template is valid"));
        let next_line = (!quiet && !io::stderr().is_terminal()).then(AtomicU64::default);
        Self { bar: bar.with_finish(ProgressFinish::AndClear), next_line }
    }

    /// Hides the bar while something is printed.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Progress for Meter {
    fn start(&self, steps: u64) {
        self.bar.reset();
        self.bar.set_length(steps);
        self.next_line.iter().for_each(|due| due.store(FIRST_LINE, Ordering::Relaxed));
    }

    fn describe(&self, activity: &str) {
        self.bar.set_message(activity.to_owned());
    }

    fn advance(&self, steps: u64) {
        let bar = &self.bar;
        bar.inc(steps);
        // The number of steps is an estimate.
        let (done, all, now) = (bar.position(), bar.length().unwrap_or(0).max(bar.position()), bar.elapsed().as_secs());
        bar.set_length(all);
        let postpone = |due| (done > 1 && now >= due).then_some(now + PERIOD);
        if self
            .next_line
            .as_ref()
            .is_some_and(|due| due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, postpone).is_ok())
        {
            let left = HumanDuration(bar.elapsed().mul_f64((all - done) as f64 / done as f64));
            _ = writeln!(io::stderr(), "{}: {}%, about {left} left", bar.message(), 100 * done / all);
        }
    }

    fn is_cancelled(&self) -> bool {
        interrupt::is_interrupted()
    }
}
