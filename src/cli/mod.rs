//! The command line: the only part of wgc that prints or downloads.

mod advice;
mod arguments;
mod build;
mod card;
mod compare;
mod compile;
mod console;
mod definition;
mod failure;
mod figures;
#[cfg(feature = "hub")]
mod hub;
mod inspect;
mod interrupt;
mod jobs;
mod meter;
mod model;
mod page;
mod plugins;
mod ranking;
mod speech;
mod summary;
mod targets;
mod usage;
mod verdict;
mod verify;

use std::process::ExitCode;

use crate::{Frontend, Target};
use arguments::Command;
use console::Console;
use plugins::Plugins;

/// Runs the whole command line on this process's arguments, with these targets as the values of `-o` and `--for`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     let targets = wgc::targets::all(); // and any of your own
///     wgc::cli::run(targets)
/// }
/// ```
pub fn run(targets: Vec<Box<dyn Target>>) -> ExitCode {
    CommandLine::new(targets).run()
}

/// The command line, for a program that adds more than targets.
pub struct CommandLine(Plugins);

impl CommandLine {
    /// With these targets as the values of `-o` and `--for`.
    pub fn new(targets: Vec<Box<dyn Target>>) -> Self {
        Self(Plugins { targets, frontends: Vec::new() })
    }

    /// Also reads what this front end does.
    pub fn frontend(mut self, frontend: impl Frontend + 'static) -> Self {
        self.0.frontends.push(Box::new(frontend));
        self
    }

    /// Runs it on this process's arguments.
    pub fn run(self) -> ExitCode {
        interrupt::run(move || self.dispatch())
    }

    fn dispatch(self) -> ExitCode {
        let (plugins, mut definition) = (&self.0, definition::new(&self.0));
        let outcome = match definition::parse(&mut definition) {
            Ok(Command::Compile(arguments)) => compile::run(&arguments, plugins),
            Ok(Command::Verify(arguments)) => verify::run(&arguments, plugins),
            Ok(Command::Compare(arguments)) => {
                compare::run(&arguments, definition.get_bin_name().unwrap_or("wgc"), plugins)
            }
            Ok(Command::Inspect(arguments)) => inspect::run(&arguments, plugins),
            Ok(Command::Targets { json }) => targets::run(plugins, json),
            Ok(Command::Completions { shell }) => {
                let (name, mut script) = (definition.get_bin_name().unwrap_or("wgc").to_owned(), Vec::new());
                clap_complete::generate(shell, &mut definition, name, &mut script);
                console::print(String::from_utf8_lossy(&script).trim_end())
            }
            Err(error) => {
                _ = error.print();
                if error.use_stderr() {
                    console::print_error_as_json("usage", error.to_string().trim().trim_start_matches("error: "));
                }
                return ExitCode::from(error.exit_code() as u8);
            }
        };
        outcome.map_or_else(|failure| Console::fail(&failure.with_advice(plugins)), |()| ExitCode::SUCCESS)
    }
}
