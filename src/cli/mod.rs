//! The command line: the only part of wgc that prints or downloads.

mod arguments;
mod compile;
mod console;
#[cfg(feature = "hub")]
mod hub;
mod inspect;
mod jobs;
mod model;
mod verify;

use std::process::ExitCode;

use clap::FromArgMatches;

use crate::{Error, Target};
use arguments::{Cli, Command};
use console::Console;

/// Runs the whole command line on this process's arguments, with these targets as the values of `-o` and `--for`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     let targets = wgc::targets::all(); // and any of your own
///     wgc::cli::run(targets)
/// }
/// ```
pub fn run(targets: Vec<Box<dyn Target>>) -> ExitCode {
    let mut definition = arguments::definition(&targets);
    let matches = definition.try_get_matches_from_mut(arguments::from_environment());
    let outcome = match matches.and_then(|matches| Cli::from_arg_matches(&matches)).map(|cli| cli.command) {
        Ok(Command::Compile(arguments)) => compile::run(&arguments, &targets),
        Ok(Command::Verify(arguments)) => verify::run(&arguments, &targets),
        Ok(Command::Inspect(arguments)) => inspect::run(&arguments, &targets),
        Ok(Command::Completions { shell }) => {
            let (name, mut script) = (definition.get_bin_name().unwrap_or("wgc").to_owned(), Vec::new());
            clap_complete::generate(shell, &mut definition, name, &mut script);
            console::print(String::from_utf8_lossy(&script).trim_end())
        }
        Err(error) => {
            _ = error.print();
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let (code, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Reported) => return ExitCode::FAILURE,
        Err(Failure::Input(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Interrupted) => (console::INTERRUPTED, "interrupted; nothing was written".into()),
    };
    Console::error(&message);
    ExitCode::from(code)
}

/// Why a command ends without success.
enum Failure {
    Input(String),
    Usage(String),
    /// A check failed, and the result says so.
    Reported,
    Interrupted,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Settings(message) => Self::Usage(message),
            other => Self::Input(other.to_string()),
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input(message) | Self::Usage(message) => f.write_str(message),
            Self::Reported => f.write_str("a check failed"),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}
