//! From `-o`, `--for` and the other options to one target and its settings for each format.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde::Serialize;

use super::arguments::TargetArguments;
use super::model::Model;
use super::{Console, Failure, Outcome};
use crate::driver::{Step, compile_observed};
use crate::targets::without_quantization;
use crate::{Compiled, Error, Precision, Result, Settings, Target};

/// One target, and what is asked of it.
pub(super) struct Job<'t> {
    pub target: &'t dyn Target,
    pub settings: Settings,
}

/// A job and its resolved settings, as JSON reports them.
#[derive(Serialize)]
pub(super) struct Summary {
    pub format: String,
    pub consumer: String,
    pub precision: String,
    pub quantization: Option<String>,
    pub fold_layer_norm: bool,
    pub optimize_ane: bool,
    pub audio_ctx: usize,
    pub language: Option<String>,
    pub task: String,
}

pub(super) fn distinct<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for word in words {
        if !seen.contains(&word) {
            seen.push(word);
        }
    }
    seen
}

/// Checks the options against each other. It needs no model, so a slip costs no download.
pub(super) fn select<'t>(
    arguments: &TargetArguments,
    targets: &'t [Box<dyn Target>],
    console: &mut Console,
) -> Outcome<Vec<Job<'t>>> {
    let shapes_output = !arguments.quantize.is_empty()
        || arguments.precision.is_some()
        || arguments.audio_ctx.is_some()
        || arguments.fold_layer_norm.is_some();
    if arguments.formats.is_empty() && shapes_output {
        return Err(Failure::Usage("these options describe an output. Name its format with -o".into()));
    }
    let chosen = choose_targets(arguments, targets)?;
    let (precision, modes) = precision_and_modes(arguments)?;
    let known = |target: &'t dyn Target, mode: &str| {
        target.quantizations().iter().copied().find(|known| known.eq_ignore_ascii_case(mode))
    };
    if let Some(mode) = modes.iter().find(|mode| chosen.iter().all(|&target| known(target, mode).is_none())) {
        let fitting = distinct(chosen.iter().flat_map(|target| target.quantizations()).copied()).join(", ");
        let owners =
            distinct(targets.iter().filter(|target| known(&***target, mode).is_some()).map(|target| target.format()));
        let fitting = if fitting.is_empty() { "none".into() } else { fitting };
        return Err(Failure::Usage(format!(
            "--quantize {mode} fits none of the formats given: it is for {}. The modes that fit -o {} are: {fitting}",
            owners.join(", "),
            arguments.formats.join(",")
        )));
    }
    if !chosen.iter().any(|target| target.format() == "coreml") {
        let given =
            [("--optimize-ane", arguments.optimize_ane == Some(true)), ("--compiled-only", arguments.compiled_only)];
        given
            .iter()
            .filter(|(_, is_given)| *is_given)
            .for_each(|(flag, _)| console.warn(&format!("{flag} applies only to -o coreml")));
    }

    let job = |target: &'t dyn Target| {
        let mut settings = Settings::new("");
        settings.quantization = match distinct(modes.iter().filter_map(|mode| known(target, mode)))[..] {
            [first, second, ..] => {
                return Err(Failure::Usage(format!(
                    "{} knows both {first} and {second}. Give --quantize one of them",
                    target.format()
                )));
            }
            ref at_most_one => at_most_one.first().map(|&mode| mode.into()),
        };
        settings.precision = precision;
        settings.optimize_ane = arguments.optimize_ane;
        settings.fold_layer_norm = arguments.fold_layer_norm;
        settings.encoder_only = arguments.encoder_only == Some(true);
        settings.compiled_only = arguments.compiled_only;
        settings.audio_ctx = arguments.audio_ctx.map(|positions| positions as usize);
        (settings.language, settings.task) = (arguments.language.clone(), arguments.task);
        Ok(Job { target, settings })
    };
    chosen.into_iter().map(job).collect()
}

fn choose_targets<'t>(arguments: &TargetArguments, targets: &'t [Box<dyn Target>]) -> Outcome<Vec<&'t dyn Target>> {
    let mut chosen = Vec::new();
    for format in distinct(arguments.formats.iter().map(String::as_str)) {
        let offered = targets.iter().map(|target| &**target).filter(|target| target.format() == format);
        let asked: Vec<_> =
            offered.clone().filter(|target| arguments.consumers.iter().any(|name| name == target.consumer())).collect();
        chosen.extend(if asked.is_empty() { offered.take(1).collect() } else { asked });
    }
    let Some(stray) = arguments.consumers.iter().find(|name| chosen.iter().all(|target| target.consumer() != *name))
    else {
        return Ok(chosen);
    };
    let owners = distinct(targets.iter().filter(|target| target.consumer() == stray).map(|target| target.format()));
    Err(Failure::Usage(format!(
        "--for {stray} fits none of the formats given. It goes with -o {}",
        owners.join(" or -o ")
    )))
}

/// The scripts' `--quantize True` and `False` are precisions. The other values are modes.
fn precision_and_modes(arguments: &TargetArguments) -> Outcome<(Option<Precision>, Vec<&str>)> {
    let (mut precision, mut modes) = (arguments.precision, Vec::new());
    for value in &arguments.quantize {
        let meant = match value.to_lowercase().parse() {
            Ok(true) => Precision::F16,
            Ok(false) => Precision::F32,
            Err(_) => {
                modes.push(value.as_str());
                continue;
            }
        };
        if let Some(other) = precision.replace(meant).filter(|&other| other != meant) {
            return Err(Failure::Usage(format!(
                "--quantize {value} means {meant}, but {other} was asked for too. Give only --precision"
            )));
        }
    }
    Ok((precision, modes))
}

/// Gives the jobs their model's name, and names encoders after the ggml file that is written in this run, or was read.
pub(super) fn name(jobs: &mut [Job], model: &Model) {
    let name = &model.identity.name;
    let ggml = jobs.iter().find(|job| job.target.format() == "ggml");
    let written = ggml.map(|job| match &job.settings.quantization {
        Some(mode) => format!("ggml-{}-{mode}", without_quantization(name)),
        None => format!("ggml-{name}"),
    });
    for job in jobs {
        job.settings.name.clone_from(name);
        job.settings.ggml_stem = written.clone().or(model.ggml_stem.clone());
    }
}

impl Job<'_> {
    pub fn label(&self) -> String {
        format!("{} for {}", self.target.format(), self.target.consumer())
    }

    /// Compiles, shows each step to `observe`, and saves each in `dump` if that is given.
    pub fn compile(
        &self,
        model: &Model,
        dump: Option<&Path>,
        console: &mut Console,
        mut observe: impl FnMut(&Step),
    ) -> Result<Compiled> {
        let mut counts: HashMap<String, usize> = HashMap::new();
        let compiled = compile_observed(&model.checkpoint, self.target, &self.settings, &mut |step| {
            observe(step);
            let Some(folder) = dump else { return Ok(()) };
            let graph = format!("{}.{}.{}", self.target.format(), self.target.consumer(), step.module.name());
            let count = counts.entry(graph.clone()).and_modify(|count| *count += 1).or_default();
            let path = folder.join(format!("{graph}.{count:02}-{}.ir", step.pass));
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, step.module.to_string()))
                .map_err(Error::write(&path))
        })?;
        compiled.warnings().iter().for_each(|warning| console.warn(warning));
        Ok(compiled)
    }

    pub fn summary(&self, compiled: &Compiled) -> Summary {
        let recipe = &compiled.plan.recipe;
        Summary {
            format: self.target.format().into(),
            consumer: self.target.consumer().into(),
            precision: recipe.precision.to_string(),
            quantization: recipe.quantization.clone(),
            fold_layer_norm: recipe.fold_layer_norm,
            optimize_ane: recipe.optimize_ane,
            audio_ctx: compiled.checkpoint.dimensions().encoder.positions,
            language: compiled.checkpoint.prompt().language.clone(),
            task: compiled.checkpoint.prompt().task.to_string(),
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} for {} ({}", self.format, self.consumer, self.quantization.as_ref().unwrap_or(&self.precision))?;
        let extras = [(self.fold_layer_norm, "folded"), (self.optimize_ane, "Neural Engine layout")];
        extras.iter().filter(|(applies, _)| *applies).try_for_each(|(_, extra)| write!(f, ", {extra}"))?;
        f.write_str(")")
    }
}
