//! Runs another program to its end, unless it hangs or the task is cancelled.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use wgc_driver::Result;

const POLL: Duration = Duration::from_millis(20);
/// A message shows this many of the last lines, each cut to this many characters.
const TAIL_LINES: usize = 8;
const LINE_LENGTH: usize = 300;

#[derive(Clone, Copy)]
pub(super) struct TimeLimits {
    /// How long it may print nothing.
    pub silence: Duration,
    pub total: Duration,
}

/// What a program printed, as far as it is kept, and how it ended.
pub(super) struct Finished {
    /// `None` if it was stopped at a time limit.
    pub status: Option<ExitStatus>,
    pub seconds: f64,
    /// For each marker that was printed, its first line and the second at which that came.
    marked: HashMap<&'static str, (String, f64)>,
    tail: VecDeque<String>,
}

impl Finished {
    pub fn line_with(&self, marker: &str) -> Option<&str> {
        Some(&self.marked.get(marker)?.0)
    }

    pub fn time_of(&self, marker: &str) -> Option<f64> {
        Some(self.marked.get(marker)?.1)
    }

    pub fn word_after(&self, marker: &str) -> Option<&str> {
        self.line_with(marker)?.split_once(marker)?.1.split_whitespace().next()
    }

    pub fn last_lines(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.tail.iter().map(String::as_str)
    }

    fn record(&mut self, line: &[u8], markers: &[&'static str]) {
        let line = String::from_utf8_lossy(line);
        let shortened = || String::from_iter(line.trim().chars().take(LINE_LENGTH));
        for marker in markers.iter().filter(|&marker| line.contains(marker)) {
            self.marked.entry(marker).or_insert((shortened(), self.seconds));
        }
        self.tail.extend(Some(shortened()).filter(|line| !line.is_empty()));
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
    }
}

/// Ends a program, and those that it started, when it goes out of scope.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// `poll` is called often, and stops the program by failing. The inner error is that it could not be started.
pub(super) fn run(
    mut command: Command,
    markers: &[&'static str],
    limits: TimeLimits,
    poll: &mut dyn FnMut() -> Result<()>,
) -> Result<io::Result<Finished>> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let (started, (sender, lines)) = (Instant::now(), mpsc::sync_channel(64));
    let start = move || {
        let (output, input) = io::pipe()?;
        let running = Running(command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn()?);
        thread::spawn(move || {
            BufReader::new(output).split(b'\n').map_while(io::Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(running)
    };
    let mut running = match start() {
        Ok(running) => running,
        Err(error) => return Ok(Err(error)),
    };
    let (mut finished, mut last_line) =
        (Finished { status: None, seconds: 0.0, marked: HashMap::new(), tail: VecDeque::new() }, started);
    while last_line.elapsed() < limits.silence && started.elapsed() < limits.total {
        let line = lines.recv_timeout(POLL);
        poll()?;
        if finished.status.is_none() {
            finished.seconds = started.elapsed().as_secs_f64();
        }
        match line {
            Ok(line) => {
                finished.record(&line, markers);
                last_line = Instant::now();
            }
            // It has ended, and a further wait has brought no line.
            Err(_) if finished.status.is_some() => break,
            Err(cause) => {
                finished.status = running.0.try_wait().ok().flatten();
                if cause == RecvTimeoutError::Disconnected && finished.status.is_none() {
                    thread::sleep(POLL / 10);
                }
            }
        }
    }
    Ok(Ok(finished))
}
