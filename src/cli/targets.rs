//! `wgc targets`

use std::fmt;

use serde::Serialize;

use super::console::Console;
use super::failure::Outcome;
use super::plugins::Plugins;

#[derive(Serialize)]
struct Listing<'a> {
    version: &'static str,
    targets: Vec<Listed<'a>>,
}

#[derive(Serialize)]
struct Listed<'a> {
    format: &'a str,
    consumer: &'a str,
    /// Whether `-o` alone selects it.
    default: bool,
    modes: &'a [&'a str],
    options: Vec<&'static str>,
    /// Those of the common options that it cannot use.
    unusable_options: Vec<&'static str>,
}

pub(super) fn run(plugins: &Plugins, json: bool) -> Outcome {
    let mut targets: Vec<Listed> = Vec::new();
    for target in plugins.targets() {
        targets.push(Listed {
            format: target.format(),
            consumer: target.consumer(),
            default: targets.iter().all(|earlier| earlier.format != target.format()),
            modes: target.quantizations(),
            options: target.options().iter().map(|option| option.name).collect(),
            unusable_options: target.contract().unusable_options().into_iter().map(|(name, _)| name).collect(),
        });
    }
    Console::new(false).report(json, &Listing { version: wgc_driver::VERSION, targets })
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |target: &Listed| {
            let options: Vec<_> = target.options.iter().map(|name| format!("--{name}")).collect();
            [target.format.into(), target.consumer.into(), target.modes.join(" "), options.join(" ")]
        };
        let headings = ["-o", "--for", "--quantize", "options"].map(String::from);
        let rows: Vec<[String; 4]> = [headings].into_iter().chain(self.targets.iter().map(cells)).collect();
        // A long list of modes runs on, and does not push the options of every row aside.
        let width = |column: usize| {
            rows.iter().filter(|row| column < 2 || !row[3].is_empty()).map(|row| row[column].len()).max()
        };
        let [first, second, third] = [0, 1, 2].map(|column| width(column).unwrap_or(0));
        for [format, consumer, modes, options] in &rows {
            writeln!(f, "{}", format!("{format:first$}  {consumer:second$}  {modes:third$}  {options}").trim_end())?;
        }
        writeln!(f)?;
        for option in wgc_driver::COMMON_OPTIONS {
            let without = self.targets.iter().filter(|target| target.unusable_options.contains(&option));
            let names = Vec::from_iter(without.map(|target| format!("{} for {}", target.format, target.consumer)));
            names.first().iter().try_for_each(|_| writeln!(f, "--{option} is for all but {}.", names.join(", ")))?;
        }
        f.write_str("\nThe first consumer of a format is its default. --for alone is enough if it has one format.")
    }
}
