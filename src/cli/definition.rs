//! Completes the command line's arguments with what the plug-ins declare, and parses it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::builder::{BoolishValueParser, PossibleValue, StringValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};
use wgc_driver::can_use;

use super::arguments::{Cli, Command};
use super::plugins::{Plugins, distinct};
use crate::{Target, TargetOption};

/// Starts the id of each argument that a target added.
const OWN: &str = "own:";

/// Lists some values in help and completions, and takes any. A wrong one gets its advice when the targets are chosen.
#[derive(Clone)]
struct AnyWord(Vec<String>);

impl TypedValueParser for AnyWord {
    type Value = String;

    fn parse_ref(&self, command: &clap::Command, argument: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

pub(super) fn new(plugins: &Plugins) -> clap::Command {
    let values = |of: fn(&dyn Target) -> Vec<&str>, more: &[&str]| {
        let all = plugins.targets().flat_map(of).chain(more.iter().copied());
        AnyWord(distinct(all).into_iter().map(String::from).collect())
    };
    let more_inputs: String =
        plugins.frontends.iter().map(|frontend| format!(", or {}", frontend.description())).collect();
    let is_particular = |name: &str| {
        plugins.targets().any(|target| can_use(target, name)) && !plugins.targets().all(|target| can_use(target, name))
    };
    Cli::command().mut_subcommands(|command| {
        let command = command.mut_args(|argument| match argument.get_id().as_str() {
            "formats" => argument.value_parser(values(|target| vec![target.format()], &[])),
            "consumers" => argument.value_parser(values(|target| vec![target.consumer()], &[])),
            "quantize" => argument.value_parser(values(|target| target.quantizations().to_vec(), &["True", "False"])),
            "model" => {
                let help = format!("{}{more_inputs}", argument.get_help().map(ToString::to_string).unwrap_or_default());
                argument.help(help)
            }
            _ => match argument.get_long().filter(|&name| is_particular(name)).map(String::from) {
                Some(name) => with_owners(argument, &name, plugins),
                None => argument,
            },
        });
        plugins
            .targets()
            .flat_map(Target::options)
            .fold(command, |command, option| with_option(command, &option, plugins))
    })
}

/// Adds to an option's help which targets can use it.
fn with_owners(argument: Arg, name: &str, plugins: &Plugins) -> Arg {
    let (help, owners) =
        (argument.get_help().cloned().unwrap_or_default(), plugins.names_with(|target| can_use(target, name)));
    argument.help(format!("{help} [for {}]", owners.join(", ")))
}

fn with_option(command: clap::Command, option: &TargetOption, plugins: &Plugins) -> clap::Command {
    let has = |name: &str| command.get_arguments().any(|argument| argument.get_long() == Some(name));
    if !has("format") || has(option.name) {
        return command;
    }
    let argument = Arg::new(format!("{OWN}{}", option.name)).long(option.name).help_heading("Target");
    let argument = with_owners(argument.help(option.help), option.name, plugins);
    command.arg(match option.value_name {
        Some(value_name) => argument.value_name(value_name),
        None => argument.action(ArgAction::SetTrue),
    })
}

/// A file after the model is most often the speech.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let is_file = |word: &ContextValue| Path::new(&word.to_string()).exists();
    if error.kind() == ErrorKind::UnknownArgument && error.get(ContextKind::InvalidArg).is_some_and(is_file) {
        let tip = "give speech with --audio, and the folder to write to with --out-dir";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// The command that this process's arguments ask for.
pub(super) fn parse(definition: &mut clap::Command) -> Result<Command, clap::Error> {
    let matches = definition.try_get_matches_from_mut(from_environment()).map_err(with_tip)?;
    let mut command = Cli::from_arg_matches(&matches)?.command;
    let Some(((_, given), targets)) = matches.subcommand().zip(command.targets_mut()) else { return Ok(command) };
    for id in given.ids() {
        if let Some((name, value)) = id.as_str().strip_prefix(OWN).zip(typed(given, id.as_str()).pop()) {
            targets.options.insert(name.into(), value);
        }
    }
    match &mut command {
        Command::Compare(arguments) => arguments.compile_options = compile_options(definition, given),
        Command::Compile(arguments) => arguments.model.wants_card = arguments.model_card,
        _ => {}
    }
    Ok(command)
}

/// The values that the user gave an argument.
fn typed(matches: &ArgMatches, id: &str) -> Vec<String> {
    let values =
        matches.try_get_raw(id).ok().flatten().filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine));
    values.into_iter().flatten().map(|value| value.to_string_lossy().into()).collect()
}

/// The options of the `compile` command for the same model and target, less those that a row sets.
fn compile_options(definition: &clap::Command, given: &ArgMatches) -> Vec<String> {
    let mut words = Vec::new();
    let arguments = definition.find_subcommand("compile").into_iter().flat_map(clap::Command::get_arguments);
    let carries_over = |argument: &&Arg| {
        matches!(argument.get_help_heading(), Some("Model" | "Target"))
            && !matches!(argument.get_id().as_str(), "model_option" | "precision" | "quantize" | "calibrate")
    };
    for argument in arguments.filter(carries_over) {
        for value in typed(given, argument.get_id().as_str()) {
            let long = format!("--{}", argument.get_long().unwrap_or_default());
            match argument.get_short() {
                _ if !argument.get_action().takes_values() => words.push(long),
                _ if value.starts_with('-') => words.push(format!("{long}={value}")),
                short => words.extend([short.map_or(long, |short| format!("-{short}")), value]),
            }
        }
    }
    words
}

/// The process's arguments. `--encoder-only` takes the next word only if that is a boolean, so that MODEL may follow it.
fn from_environment() -> Vec<OsString> {
    let is_boolean = |word: &OsStr| BoolishValueParser::new().parse_ref(&clap::Command::new(""), None, word).is_ok();
    let mut words: Vec<OsString> = std::env::args_os().collect();
    for index in 1..words.len() {
        if words[index - 1] == "--encoder-only" && !is_boolean(&words[index]) {
            words[index - 1].push("=true");
        }
    }
    words
}
