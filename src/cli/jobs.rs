//! From `-o`, `--for` and the other options to one target and its settings for each format.

use wgc_driver::can_use;

use super::advice;
use super::arguments::TargetArguments;
use super::failure::{Failure, Outcome};
use super::plugins::{Plugins, distinct};
use crate::{HalfRate, Job, Precision, Settings, Target};

/// Refuses a command that must have a target and has none.
pub(super) fn require_target(arguments: &TargetArguments, plugins: &Plugins) -> Outcome {
    if arguments.names_a_target() { Ok(()) } else { Err(Failure::Usage(advice::no_target(plugins))) }
}

/// Checks the options against each other. It needs no model, so a slip costs no download.
pub(super) fn select<'t>(arguments: &TargetArguments, plugins: &'t Plugins) -> Outcome<Vec<Job<'t>>> {
    let mut asked = Vec::new();
    for (mut job, modes) in select_with_modes(arguments, plugins)? {
        if let [first, second, ..] = modes[..] {
            let format = job.target.format();
            return Err(Failure::Usage(format!(
                "{format} knows both {first} and {second}. Give --quantize one of them"
            )));
        }
        job.settings.quantization = modes.first().map(|&mode| mode.into());
        asked.push(job);
    }
    let usable = |job: &Job<'t>| Job { target: job.target, settings: job.settings.usable_by(job.target) };
    let jobs = Vec::from_iter(asked.iter().map(usable));
    if jobs.iter().all(|job| job.settings.precision.is_none()) {
        asked.iter().try_for_each(|job| job.target.contract().check_settings(&job.settings))?;
    }
    if arguments.calibrate.is_some()
        && arguments.max_size.is_none()
        && jobs.iter().all(|job| job.settings.quantization.is_none())
    {
        return Err(Failure::Usage(
            "--calibrate chooses quantized weights, so it needs a mode. Add --quantize or --max-size".into(),
        ));
    }
    Ok(jobs)
}

/// Each job without a mode, and the modes in `--quantize` that its target knows.
pub(super) fn select_with_modes<'t>(
    arguments: &TargetArguments,
    plugins: &'t Plugins,
) -> Outcome<Vec<(Job<'t>, Vec<&'t str>)>> {
    let (precision, modes) = precision_and_modes(arguments)?;
    let settings = settings(arguments, precision);
    let shapes_output = !modes.is_empty()
        || precision.is_some()
        || arguments.max_size.is_some()
        || arguments.calibrate.is_some()
        || arguments.fold_layer_norm.is_some()
        || settings.given_options().next().is_some();
    if !arguments.names_a_target() && shapes_output {
        return Err(Failure::Usage(
            "these options describe an output. Name its format with -o, or its program with --for".into(),
        ));
    }
    let chosen = choose_targets(arguments, plugins)?;
    if let Some(mode) = modes.iter().find(|mode| chosen.iter().all(|&target| known(target, mode).is_none())) {
        return Err(Failure::Usage(advice::unknown_mode(mode, &chosen, plugins)));
    }
    if let Some(option) = settings.given_options().find(|option| !chosen.iter().any(|&target| can_use(target, option)))
    {
        return Err(unusable(option, &chosen, plugins));
    }
    let job = |target: &'t dyn Target| {
        let settings = settings.usable_by(target);
        target.contract().check_settings(&settings)?;
        Ok((Job { target, settings }, distinct(modes.iter().filter_map(|mode| known(target, mode)))))
    };
    chosen.into_iter().map(job).collect()
}

fn settings(arguments: &TargetArguments, precision: Option<Precision>) -> Settings {
    let mut settings = Settings::default();
    settings.precision = precision;
    settings.optimize_ane = arguments.optimize_ane;
    settings.fold_layer_norm = arguments.fold_layer_norm;
    settings.encoder_only = arguments.encoder_only == Some(true);
    settings.compiled_only = arguments.compiled_only;
    settings.audio_ctx = arguments.audio_ctx.map(|positions| positions as usize);
    settings.pool_silence = arguments.pool_silence;
    settings.half_rate = arguments.half_rate.map(|layers| layers.map_or(HalfRate::Usual, HalfRate::After));
    (settings.language, settings.task) = (arguments.language.clone(), arguments.task);
    settings.options = arguments.options.clone();
    settings
}

fn unusable(option: &str, chosen: &[&dyn Target], plugins: &Plugins) -> Failure {
    let mut reasons = chosen.iter().flat_map(|target| target.contract().unusable_options());
    let reason = reasons.find(|(name, _)| *name == option).map_or(String::new(), |(_, reason)| format!(": {reason}"));
    Failure::Usage(format!(
        "{} cannot use --{option}{reason}. Leave it out. It is for {}",
        advice::labels(chosen),
        plugins.names_with(|target| can_use(target, option)).join(", ")
    ))
}

/// A mode as the target spells it.
fn known<'t>(target: &'t dyn Target, mode: &str) -> Option<&'t str> {
    target.quantizations().iter().copied().find(|known| known.eq_ignore_ascii_case(mode))
}

fn choose_targets<'t>(arguments: &TargetArguments, plugins: &'t Plugins) -> Outcome<Vec<&'t dyn Target>> {
    let (known_formats, mut chosen) = (plugins.formats_with(|_| true), Vec::new());
    let mut formats = Vec::from_iter(arguments.formats.iter().map(String::as_str));
    if let Some(word) = formats.iter().find(|word| !known_formats.contains(word)) {
        return Err(Failure::Usage(advice::unknown_format(word, plugins)));
    }
    for consumer in &arguments.consumers {
        match &plugins.formats_with(|target| target.consumer() == consumer)[..] {
            [] => return Err(Failure::Usage(advice::unknown_consumer(consumer, plugins))),
            _ if !arguments.formats.is_empty() => {}
            [only] => formats.push(only),
            several => return Err(Failure::Usage(advice::ambiguous_consumer(consumer, several, plugins))),
        }
    }
    for format in distinct(formats) {
        let offered = plugins.targets().filter(|target| target.format() == format);
        let asked: Vec<_> =
            offered.clone().filter(|target| arguments.consumers.iter().any(|name| name == target.consumer())).collect();
        chosen.extend(if asked.is_empty() { offered.take(1).collect() } else { asked });
    }
    let Some(stray) = arguments.consumers.iter().find(|name| chosen.iter().all(|target| target.consumer() != *name))
    else {
        return Ok(chosen);
    };
    let owners = plugins.formats_with(|target| target.consumer() == stray);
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
