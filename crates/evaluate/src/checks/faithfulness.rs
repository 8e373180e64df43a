//! Was it compiled faithfully? These checks leave out what quantizing is meant to lose, so their limits are tight.

use wgc_driver::output::FolderComparison;
use wgc_driver::{Compiled, Emitted, Precision, Result};
use wgc_ir::DType;
use wgc_quantize::Tolerance;
use wgc_whisper::Checkpoint;

use super::Question::Faithfulness;
use super::{Check, FaultKind};
use crate::GraphReport;
use crate::runner::stage::F16_MAX;
use crate::stored::TensorError;

/// Two graphs with f16 weights and f32 arithmetic round the same weights at slightly different points.
const F16_WEIGHTS_ERROR: f64 = 5e-3;
/// An encoder with more layers than this amplifies rounding in its last few, with no harm to the words.
const SHALLOW_LAYERS: usize = 12;
/// A layer of zeros is at 1.
const MAX_LAYER_ERROR: f64 = 0.8;
/// The official files' filters differ from computed ones by rounding only.
const MAX_FILTER_DIFFERENCE: f64 = 2e-5;

/// `None` if the consumer holds nothing in f16.
pub(crate) fn overflow(graphs: &[GraphReport]) -> Option<Check> {
    let in_f16 = || graphs.iter().flat_map(|graph| &graph.layers).filter(|layer| layer.headroom.is_some());
    let tightest = || in_f16().min_by(|a, b| a.headroom.unwrap_or_default().total_cmp(&b.headroom.unwrap_or_default()));
    let layer = in_f16().find(|layer| layer.overflow.is_some()).or_else(tightest)?;
    let (name, limit, peak) = (&layer.name, layer.limit, layer.limit / layer.headroom?);
    let device = if limit < F16_MAX { " on the Neural Engine" } else { "" };
    let fault = layer.overflow.as_ref().map(|scope| {
        let message = format!("f16 overflows first in layer {name}: {scope} reaches {peak:.1e}, past {limit}{device}");
        (FaultKind::Overflow, message + ". Compile with --precision f32")
    });
    let detail = format!("values in f16 reach {peak:.0} in {name}, of at most {limit}{device}");
    Some(Check::new("overflow", Faithfulness, [peak.into(), limit.into()], detail, fault))
}

/// The tensor that is furthest off, for its own limit.
pub(crate) fn weights(errors: &[TensorError]) -> Option<Check> {
    let TensorError { id, error, limit } =
        *errors.iter().max_by(|a, b| (a.error / a.limit).total_cmp(&(b.error / b.limit)))?;
    let detail = format!("{id} is off by {error:.1e}, of at most {limit:.1e}");
    let message =
        format!("{id} is stored with a relative error of {error:.1e}, and rounding explains only {limit:.1e}");
    Some(Check::at_most("weights", Faithfulness, [error, limit], detail, (FaultKind::WrongWeights, message)))
}

pub(crate) fn mel_filters(shipped: &Checkpoint, original: &Checkpoint) -> Result<Option<Check>> {
    let (ours, theirs) = (shipped.mel_filters().to_vec()?, original.mel_filters().to_vec()?);
    let difference = ours.iter().zip(&theirs).map(|(ours, theirs)| f64::from(ours - theirs).abs()).fold(0.0, f64::max);
    let detail = format!("they differ by {difference:.1e}, of at most {MAX_FILTER_DIFFERENCE:.0e}");
    let fault = (FaultKind::WrongFilters, "its mel filters are not the original's. Compile the original".into());
    let check = Check::at_most("mel_filters", Faithfulness, [difference, MAX_FILTER_DIFFERENCE], detail, fault);
    Ok((ours.len() == theirs.len()).then_some(check))
}

/// Converters spell the tokens that are part of a character in different ways, so only whole ones count.
pub(crate) fn vocabulary(shipped: &Checkpoint, original: &Checkpoint) -> Option<Check> {
    let (ours, theirs) = (shipped.vocabulary().ok()?, original.vocabulary().ok()?);
    let pairs = ours.tokens().iter().zip(theirs.tokens()).take(theirs.special().end_of_text).enumerate();
    let differ = pairs.filter(|(_, (ours, theirs))| {
        ours.bytes != theirs.bytes
            && !theirs.is_added()
            && str::from_utf8(&theirs.bytes).is_ok_and(|text| !text.is_empty())
    });
    let ids: Vec<usize> = differ.map(|(id, _)| id).collect();
    let detail = format!("{} tokens differ from the original's", ids.len());
    let message = format!("{detail}, from token {} on. Compile the original", ids.first().unwrap_or(&0));
    Some(Check::at_most("vocabulary", Faithfulness, [ids.len() as f64, 0.0], detail, (FaultKind::WrongTokens, message)))
}

/// The first layer that is past its bound, since the rest follows from that, or else the one nearest to it.
pub(crate) fn layers(graphs: &[GraphReport], bound: f64, compiled: &Compiled) -> Option<Check> {
    let errors = || graphs.iter().flat_map(|graph| graph.errors(bound));
    let nearest = || errors().max_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)));
    let (place, error, bound) = errors().find(|(_, error, bound)| error > bound).or_else(nearest)?;
    let remedy = match computes_in_f16(compiled) {
        true => {
            "If --precision f32 or --fold-layer-norm False does not mend it, that points to a faulty pass or target"
        }
        false => "That points to a faulty pass or target",
    };
    let message = format!(
        "the graphs first differ from the plain model with the same weights at {place}, by {error:.1e}, \
         past the bound of {bound:.1e}. {remedy}"
    );
    let detail = format!("{place} is off by {error:.1e}, of at most {bound:.1e}");
    Some(Check::at_most("layers", Faithfulness, [error, bound], detail, (FaultKind::WrongGraph, message)))
}

pub(crate) fn files(files: &FolderComparison) -> Check {
    let (wrong, matching) = (files.differing.len() + files.missing.len(), files.matching.len());
    let detail = format!("{matching} of {} files in {} match, byte for byte", wrong + matching, files.folder);
    Check::new(
        "files",
        Faithfulness,
        [wrong as f64, 0.0],
        detail,
        files.fault().map(|why| (FaultKind::FilesDiffer, why)),
    )
}

/// A consumer may ask for f16 at the ports of an f32 model.
pub(crate) fn computes_in_f16(compiled: &Compiled) -> bool {
    let has_f16_port = |Emitted { module, .. }: &Emitted| {
        module.inputs().iter().chain(module.outputs()).any(|port| module.type_of(port.value).dtype == DType::F16)
    };
    let recipe = &compiled.plan.recipe;
    recipe.precision == Precision::F16 && !recipe.computes_in_f32 || compiled.emitted.iter().any(has_f16_port)
}

/// How far a layer may be from the plain model's with the same weights.
pub(crate) fn layer_bound(compiled: &Compiled) -> f64 {
    let recipe = &compiled.plan.recipe;
    let floats = match (computes_in_f16(compiled), recipe.precision) {
        (true, _) => Tolerance::F16.layers,
        (false, Precision::F32) => Tolerance::F32.layers,
        (false, _) => F16_WEIGHTS_ERROR,
    };
    // wgc does not know the weights of a target that compresses them itself.
    let unknown = recipe.mode.filter(|_| !recipe.has_graph_scheme()).map_or(0.0, |mode| mode.tolerance.layers);
    for_depth(floats.max(unknown), compiled)
}

/// In f16, large-v3-turbo's 32 layers end in six times the error of small's 12.
pub(crate) fn for_depth(bound: f64, compiled: &Compiled) -> f64 {
    let layers = compiled.request.model.dimensions().encoder.layers;
    if layers <= SHALLOW_LAYERS { bound } else { (bound * layers as f64 / 8.0).min(MAX_LAYER_ERROR).max(bound) }
}
