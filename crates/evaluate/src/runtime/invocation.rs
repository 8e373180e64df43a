//! Turns a target's [`Program`] into a process, and that process's files and log into transcripts and times.
//!
//! A script runs inside a harness, which gets every path as data.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use serde_json::json;
use wgc_driver::{Command, Error, LoadTime, Program, Progress, Result, Script, ScriptLanguage};
use wgc_speech::SAMPLE_RATE;

use super::START_SECONDS;
use super::process::{Finished, TimeLimits, run};
use crate::checks::runtime::RuntimeFault;
use crate::temp_file_error;

/// What the harnesses print before each figure.
const VERSION: &str = "wgc-version:";
const LOAD_SECONDS: &str = "wgc-load-seconds:";
const SECONDS: &str = "wgc-seconds:";

#[derive(Default)]
pub(super) struct Timing {
    pub load: Option<f64>,
    pub seconds: f64,
}

/// Starts the runtime with no model. `name` is what messages call it.
pub(super) fn version(program: &Program, name: &str, progress: &dyn Progress) -> Result<Option<String>> {
    let scratch = tempfile::tempdir().map_err(temp_file_error)?;
    let (process, install) = match program {
        Program::Script(script) => {
            (harness(script, scratch.path(), &[])?, format!("Install it with `{}`", script.install))
        }
        Program::Command(command) => {
            let mut process = process::Command::new(command.name);
            process.arg("--version");
            (process, command.install.into())
        }
    };
    let (started, wait) = (process.get_program().display().to_string(), Duration::from_secs_f64(2.0 * START_SECONDS));
    let why =
        match (run(process, &[VERSION], TimeLimits { silence: wait, total: wait }, &mut || progress.step(0))?, program)
        {
            (Err(error), Program::Script(_)) if error.kind() == io::ErrorKind::NotFound => {
                format!("it takes {started}, which is not on the path")
            }
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => format!("{started} is not on the path"),
            (Err(error), _) => format!("{started} does not start: {error}"),
            (Ok(finished), Program::Script(_)) if finished.line_with(VERSION).is_none() => {
                let error =
                    finished.last_lines().find(|line| line.contains("Error")).or(finished.last_lines().next_back());
                format!("{started} cannot import it ({})", error.unwrap_or("it printed nothing"))
            }
            (Ok(finished), Program::Script(_)) => return Ok(finished.word_after(VERSION).map(String::from)),
            // An old release has no such flag, and prints its whole help.
            (Ok(finished), _) => {
                let is_version =
                    |word: &&str| word.contains('.') && word.trim_start_matches('v').starts_with(char::is_numeric);
                let words = finished
                    .last_lines()
                    .flat_map(str::split_whitespace)
                    .filter(|_| finished.last_lines().count() <= 2);
                return Ok(words.rev().find(is_version).map(String::from));
            }
        };
    Err(Error::Refused(format!("--run needs {name}, but {why}. {install}")))
}

/// Saves a recording as the program takes it, whole or in parts, under names that start with `stem`.
pub(super) fn save_parts(
    program: &Program,
    windows: impl Iterator<Item = Result<Vec<f32>>>,
    stem: &Path,
) -> Result<Vec<PathBuf>> {
    if !matches!(program, Program::Command(command) if command.max_seconds.is_some()) {
        return Ok(vec![save_recording(program, windows, stem)?]);
    }
    let name = |part: usize| PathBuf::from(format!("{}-{part}", stem.display()));
    windows.enumerate().map(|(part, window)| save_recording(program, std::iter::once(window), &name(part))).collect()
}

fn save_recording(program: &Program, windows: impl Iterator<Item = Result<Vec<f32>>>, stem: &Path) -> Result<PathBuf> {
    let is_script = matches!(program, Program::Script(_));
    let path = stem.with_extension(if is_script { "f32" } else { "wav" });
    let mut file = BufWriter::new(File::create(&path).map_err(temp_file_error)?);
    if is_script {
        for window in windows {
            window?.iter().try_for_each(|sample| file.write_all(&sample.to_ne_bytes())).map_err(temp_file_error)?;
        }
    } else {
        let failed = |error| temp_file_error(io::Error::other(error));
        let format = hound::WavSpec {
            channels: 1,
            sample_rate: SAMPLE_RATE as u32,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut wav = hound::WavWriter::new(&mut file, format).map_err(failed)?;
        for window in windows {
            window?
                .iter()
                .try_for_each(|sample| wav.write_sample((sample * 32768.0).round() as i16))
                .map_err(failed)?;
        }
        wav.finalize().map_err(failed)?;
    }
    file.flush().map(|()| path).map_err(temp_file_error)
}

/// Transcribes recordings with the model in `folder`. It takes a step of `progress` for each.
pub(super) fn transcribe(
    program: &Program,
    folder: &Path,
    recordings: &[PathBuf],
    limits: TimeLimits,
    progress: &dyn Progress,
) -> Result<Result<(Vec<String>, Timing), RuntimeFault>> {
    // A harness saves its transcripts as a plain command does.
    let harness_rules = Command::new("", "", Vec::new(), "");
    let (process, rules) = match program {
        Program::Script(script) => (harness(script, folder, recordings)?, &harness_rules),
        Program::Command(command) => (command_line(command, folder, recordings), command),
    };
    let mut markers = [rules.failures, &[LOAD_SECONDS, SECONDS]].concat();
    markers.extend(rules.proof_of_use.map(|(line, _)| line));
    markers.extend(rules.load_time.map(|(LoadTime::Until(marker) | LoadTime::Stated(marker))| marker));
    let mut pending = recordings.iter().peekable();
    let mut poll = || progress.step(pending.next_if(|next| (rules.transcript)(next).is_some()).map_or(0, |_| 1));
    let finished = match run(process, &markers, limits, &mut poll)? {
        Ok(finished) => finished,
        Err(error) => return Ok(Err(RuntimeFault::Failed { how: "did not start".into(), log: error.to_string() })),
    };
    progress.step(pending.count() as u64)?;
    let texts: Option<Vec<String>> =
        recordings.iter().map(|path| Some((rules.transcript)(path)?.trim().into())).collect();
    Ok(outcome(rules, &finished, texts).map(|texts| (texts, timing(rules, &finished))))
}

fn outcome(rules: &Command, finished: &Finished, texts: Option<Vec<String>>) -> Result<Vec<String>, RuntimeFault> {
    let log = Vec::from_iter(finished.last_lines()).join("\n");
    let status = finished.status.ok_or(RuntimeFault::Hung { seconds: finished.seconds, log: log.clone() })?;
    if !status.success() {
        return Err(RuntimeFault::Failed { how: format!("ended with {status}"), log });
    }
    if let Some(line) = rules.failures.iter().find_map(|marker| finished.line_with(marker)) {
        return Err(RuntimeFault::Failed { how: "reported an error".into(), log: line.into() });
    }
    if let Some((line, remedy)) = rules.proof_of_use.filter(|(line, _)| finished.line_with(line).is_none()) {
        return Err(RuntimeFault::Unused { line, remedy });
    }
    texts.ok_or(RuntimeFault::Failed { how: "did not save each transcript".into(), log })
}

fn timing(rules: &Command, finished: &Finished) -> Timing {
    let stated = |marker| finished.word_after(marker)?.parse::<f64>().ok();
    let load = match rules.load_time {
        Some(LoadTime::Until(marker)) => finished.time_of(marker),
        Some(LoadTime::Stated(marker)) => stated(marker),
        None => stated(LOAD_SECONDS),
    };
    Timing { load, seconds: stated(SECONDS).unwrap_or((finished.seconds - load.unwrap_or(0.0)).max(0.0)) }
}

fn command_line(command: &Command, folder: &Path, recordings: &[PathBuf]) -> process::Command {
    let mut process = process::Command::new(command.name);
    process.args(command.arguments.iter().chain(&command.saving_arguments).map(|argument| argument.in_folder(folder)));
    recordings.iter().for_each(|recording| _ = process.arg(command.audio_flag).arg(recording));
    process
}

/// It runs in the user's folder, where their shell would find packages. With no recordings it only imports.
fn harness(script: &Script, folder: &Path, recordings: &[PathBuf]) -> Result<process::Command> {
    let Script { package, imports, load, transcribe, .. } = script;
    let text = |path: &Path| json!(path.to_string_lossy());
    let paths = script.paths.iter().map(|(variable, name)| (variable.to_string(), text(&folder.join(name))));
    let job = json!({
        "package": package,
        "imports": imports,
        "load": load,
        "transcribe": transcribe,
        "paths": serde_json::Map::from_iter(paths),
        "recordings": Vec::from_iter(recordings.iter().map(|path| text(path))),
    });
    let save = |name: &str, text: &str| {
        fs::write(folder.join(name), text).map(|()| folder.join(name)).map_err(temp_file_error)
    };
    let mut process = process::Command::new(script.language.interpreter());
    match script.language {
        // From a file, so that an output folder such as `mlx` in the user's is not taken for a package.
        ScriptLanguage::Python => process.arg("-u").arg(save("wgc_harness.py", include_str!("harness.py"))?),
        // Not from a file, so that imports are resolved from the user's folder.
        ScriptLanguage::JavaScript => {
            let variables = Vec::from_iter(script.paths.iter().map(|(variable, _)| *variable)).join(", ");
            let source = format!(
                "{imports}\nasync function load({{ {variables} }}) {{\n{load}\nreturn async (audio) => {{\n{transcribe}\nreturn text;\n}};\n}}\n{}",
                include_str!("harness.mjs")
            );
            process.args(["--input-type=module", "--eval", &source])
        }
    };
    process.arg(save("wgc-job.json", &job.to_string())?).env("HF_HUB_OFFLINE", "1");
    Ok(process)
}
