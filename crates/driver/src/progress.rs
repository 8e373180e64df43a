use crate::{Error, Result};

/// Follows a long task from any thread, and can cancel it. `()` does neither.
pub trait Progress: Sync {
    /// A task of about this many steps starts.
    fn start(&self, _steps: u64) {}

    /// What the next steps do, such as `calibrating`.
    fn describe(&self, _activity: &str) {}

    /// This many more steps are done.
    fn advance(&self, _steps: u64) {}

    /// Once this is true, the task stops with [`Error::Interrupted`].
    fn is_cancelled(&self) -> bool {
        false
    }

    /// What a task calls after some steps: it advances, and fails if the task is cancelled.
    fn step(&self, steps: u64) -> Result<()> {
        self.advance(steps);
        if self.is_cancelled() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

impl Progress for () {}
