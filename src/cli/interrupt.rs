//! Ctrl-C. It ends the command at once, unless that has something to clear up or to report first.

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::console::Console;
use super::failure::Failure;
use crate::{Error, Result};

/// A signal this long after the first does not wait. Tools such as `timeout` send two at once.
const PATIENCE: Duration = Duration::from_secs(1);
/// What a main thread has.
const STACK_BYTES: usize = 8 << 20;

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs a command on a thread of its own, so that this one can return while that is still busy.
pub(super) fn run(command: impl FnOnce() -> ExitCode + Send + 'static) -> ExitCode {
    let (finished, events) = mpsc::channel();
    let signalled = finished.clone();
    _ = ctrlc::set_handler(move || _ = signalled.send(None));
    let work = move || _ = finished.send(Some(panic::catch_unwind(AssertUnwindSafe(command))));
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work).expect("the system can start threads");
    let mut first_signal = None;
    for event in events {
        if let Some(outcome) = event {
            return outcome.unwrap_or_else(|cause| panic::resume_unwind(cause));
        }
        IS_INTERRUPTED.store(true, Ordering::SeqCst);
        if !IS_DEFERRED.load(Ordering::SeqCst) || first_signal.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            break;
        }
    }
    Console::end_progress();
    Console::fail(&Failure::Interrupted)
}

/// From here on, the command watches [`is_interrupted`] and stops by itself.
pub(super) fn defer() -> Result<()> {
    IS_DEFERRED.store(true, Ordering::SeqCst);
    if is_interrupted() { Err(Error::Interrupted) } else { Ok(()) }
}

pub(super) fn is_interrupted() -> bool {
    IS_INTERRUPTED.load(Ordering::SeqCst)
}
