//! The result of verifying, as JSON and as text.

use std::fmt::{self, Write as _};

use serde::Serialize;
use wgc_driver::output::Comparison;
use wgc_evaluate::{GraphReport, LayerReport, Verification};

use super::jobs::Summary;
use super::listening::Audio;
use super::model::Identity;
use super::{console, figures};

pub(super) const CAVEAT: &str = "This checks arithmetic on this computer's CPU, not the device: it says nothing of speed, \
                                 or of how a runtime rounds inside an op.";

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    pub identity: &'a Identity,
    pub passed: bool,
    pub verdict: String,
    caveat: &'static str,
    pub audio: Audio,
    pub targets: Vec<Checked>,
    pub warnings: &'a [String],
}

#[derive(Serialize)]
pub(super) struct Checked {
    #[serde(flatten)]
    pub summary: Summary,
    passed: bool,
    #[serde(flatten)]
    pub verification: Verification,
    pub files: Option<Comparison>,
}

impl Checked {
    pub fn new(summary: Summary, mut verification: Verification, files: Option<Comparison>) -> Self {
        verification.faults.extend(files.as_ref().and_then(Comparison::fault));
        Self { summary, passed: verification.faults.is_empty(), verification, files }
    }
}

impl<'a> Report<'a> {
    pub fn new(identity: &'a Identity, audio: Audio, targets: Vec<Checked>, warnings: &'a [String]) -> Self {
        let (passed, verdict) = (targets.iter().all(|target| target.passed), verdict(&targets));
        Self { identity, passed, verdict, caveat: CAVEAT, audio, targets, warnings }
    }
}

fn verdict(checked: &[Checked]) -> String {
    if let Some((target, fault)) = checked.iter().find_map(|target| Some((target, target.verification.faults.first()?)))
    {
        return format!("FAIL: {} for {}: {fault}.", target.summary.format, target.summary.consumer);
    }
    let accuracies = checked.iter().filter_map(|target| target.verification.accuracy.as_ref());
    let Some(worst) = accuracies.max_by(|a, b| a.kl.total_cmp(&b.kl)) else {
        return "PASS: every error within its bound and no overflow, but no words were checked.".into();
    };
    let words = match worst.wer.zip(worst.reference_wer) {
        _ if worst.changed_words == 0.0 => "no word changes".into(),
        Some((wer, reference)) => format!("word errors go from {reference:.1}% to {wer:.1}%"),
        None => format!("{:.1}% of the words change", worst.changed_words),
    };
    format!("PASS: KL is {}, within its bound, nothing overflows, and {words}.", figures::kl(worst.kl))
}

fn layer_table(graphs: &[GraphReport]) -> String {
    let (mut rows, is_shown) = (Vec::new(), |layer: &&LayerReport| layer.error.is_some() || layer.headroom.is_some());
    for graph in
        graphs.iter().filter(|graph| !graph.outputs.is_empty() || graph.layers.iter().any(|layer| is_shown(&layer)))
    {
        rows.push([graph.name.clone(), "error".into(), "peak".into(), "f16 headroom".into()]);
        for layer in graph.layers.iter().filter(is_shown) {
            let mut headroom =
                layer.headroom.map_or(String::new(), |times| format!("{times:.*}x", if times < 10.0 { 2 } else { 0 }));
            layer.overflow.iter().for_each(|_| _ = write!(headroom, " OVERFLOW"));
            let error = layer.error.map_or(String::new(), |error| format!("{error:.1e}"));
            rows.push([format!("  {}", layer.name), error, format!("{:.1}", layer.peak), headroom]);
        }
        let output = |name, error| [format!("  -> {name}"), format!("{error:.1e}"), String::new(), String::new()];
        rows.extend(graph.outputs.iter().map(|each| output(&each.name, each.error)));
    }
    console::table(&rows)
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Checked { summary, verification, files, .. } in &self.targets {
            write!(f, "{summary}, on {}\n{}", self.audio, layer_table(&verification.graphs))?;
            if let Some(pair) = verification.transcripts.as_ref().filter(|_| self.audio.clips == 1) {
                writeln!(f, "  reference      {}\n  compiled       {}", pair.reference, pair.compiled)?;
                pair.language.iter().try_for_each(|code| writeln!(f, "  language       {code}"))?;
            }
            if let Some(accuracy) = &verification.accuracy {
                for clip in accuracy.worst_clips.iter().filter(|_| self.audio.clips > 1) {
                    writeln!(f, "  {} changes {:.0}% of its words", clip.name, clip.changed_words)?;
                    writeln!(f, "    reference    {}\n    compiled     {}", clip.reference, clip.compiled)?;
                }
                figures::lines(accuracy, verification.max_kl)
                    .iter()
                    .try_for_each(|(label, line)| writeln!(f, "  {label:<15}{line}"))?;
            }
            if let Some(files) = files.as_ref().filter(|files| files.fault().is_none()) {
                writeln!(f, "  all {} files in {} match, byte for byte", files.matching.len(), files.folder)?;
            }
            verification.faults.iter().try_for_each(|fault| writeln!(f, "  fault: {fault}"))?;
            writeln!(f)?;
        }
        write!(f, "{CAVEAT}\n{}", self.verdict)
    }
}
