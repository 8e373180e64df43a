//! Ctrl-C. It ends the process at once, unless files are being written: then the writer clears up first.

use std::sync::atomic::{AtomicBool, Ordering};

use super::console::Console;
use super::failure::Failure;
use crate::{Error, Result};

static IS_WRITING: AtomicBool = AtomicBool::new(false);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Starts to handle it, if that has not been done.
pub(super) fn watch() {
    _ = ctrlc::set_handler(|| {
        IS_INTERRUPTED.store(true, Ordering::SeqCst);
        if !IS_WRITING.load(Ordering::SeqCst) {
            Console::end_progress();
            Console::error(&Failure::Interrupted.to_string());
            std::process::exit(Failure::Interrupted.exit_code().into());
        }
    });
}

/// From here on, an interruption only makes [`check`] fail.
pub(super) fn defer() -> Result<()> {
    IS_WRITING.store(true, Ordering::SeqCst);
    watch();
    check()
}

pub(super) fn check() -> Result<()> {
    if IS_INTERRUPTED.load(Ordering::SeqCst) { Err(Error::Interrupted) } else { Ok(()) }
}
