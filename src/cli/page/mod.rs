//! The self-contained HTML page of `--report`. All text from a model, a file or a user passes through `escape`.

mod bars;
mod compare;
mod verify;

use std::fmt;
use std::io::{Read as _, Write as _};
use std::path::Path;

use quick_xml::escape::escape;

use super::failure::{Failure, Outcome};
use super::ranking::Ranking;
use super::verdict::Report;
use crate::Error;

/// How every page's title starts, by which an earlier one is known.
const TITLE: &str = "<title>wgc ";

pub(super) fn of_verification(report: &Report) -> String {
    let notes = [format!("Measured on {}.", report.audio), report.caveat.into()];
    let body = fmt::from_fn(|html| report.targets.iter().try_for_each(|target| verify::section(html, target)));
    page(["verify", &report.identity.name], (report.passed, &report.verdict), body, &notes, &report.warnings)
}

pub(super) fn of_ranking(ranking: &Ranking) -> String {
    let (verdict, body) = (ranking.advice(), fmt::from_fn(|html| compare::section(html, ranking)));
    page(
        ["compare", &ranking.identity.name],
        (ranking.recommended.is_some(), &verdict),
        body,
        &ranking.notes(),
        ranking.warnings,
    )
}

fn page(
    [command, model]: [&str; 2],
    (is_good, verdict): (bool, &str),
    body: impl fmt::Display,
    notes: &[String],
    warnings: &[String],
) -> String {
    let (model, verdict, class) = (escape(model), escape(verdict), if is_good { "pass" } else { "fail" });
    let notes = notes.iter().cloned().chain(warnings.iter().map(|warning| format!("Note: {warning}.")));
    let notes: String = notes.map(|note| format!("<p class=\"note\">{}</p>\n", escape(note))).collect();
    let (style, version) = (include_str!("style.css"), wgc_driver::VERSION);
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         {TITLE}{command}: {model}</title>\n<style>\n{style}</style>\n<h1>{model}</h1>\n\
         <p class=\"verdict {class}\">{verdict}</p>\n{body}{notes}<p class=\"note\">By wgc {version}.</p>\n</html>\n"
    )
}

/// Found before the work starts, so that a slip costs no wait and no input.
pub(super) fn check_path(path: &Path, is_input: bool) -> Outcome {
    let mut start = Vec::new();
    if path.is_file() {
        _ = std::fs::File::open(path).and_then(|file| file.take(512).read_to_end(&mut start));
    }
    let what = match String::from_utf8_lossy(&start) {
        _ if is_input || path.is_dir() => "this is an input or a folder",
        start if !start.is_empty() && !start.contains(TITLE) => "this file is no report of wgc's",
        _ if path.ancestors().skip(1).any(Path::is_file) => "a part of this path is a file",
        _ => return Ok(wgc_driver::output::check_writable(path.parent().unwrap_or(path))?),
    };
    Err(Failure::Input(format!("{}: {what}. Give --report another path", path.display())))
}

pub(super) fn save(page: &str, path: &Path) -> Outcome {
    let folder = path.parent().unwrap_or(Path::new(""));
    let save = || {
        std::fs::create_dir_all(folder)?;
        // Made as any file is: the usual temporary file would be private to its owner.
        let mut aside =
            tempfile::Builder::new().prefix(".wgc-").make_in(folder, |path| std::fs::File::create_new(path))?;
        aside.write_all(page.as_bytes())?;
        aside.persist(path).map(drop).map_err(|failed| failed.error)
    };
    Ok(save().map_err(Error::write(path))?)
}
