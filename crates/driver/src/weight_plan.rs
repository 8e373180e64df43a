//! Decides how each matrix is stored. Passes, writers, calibration, `inspect` and `verify` all read the result.
//!
//! A mode's rule looks only at a matrix's place, so it needs no audio and serves any fine-tune. `docs/precision.md` has
//! the measurements behind it. A mixture's schemes are measured instead, and arrive in the settings.

use std::collections::BTreeMap;

use wgc_ir::{Constant, Result};
use wgc_passes::Quantize;
use wgc_quantize::{Compressed, Mode, Scheme, Storage};
use wgc_whisper::AttentionKind::CrossAttention;
use wgc_whisper::{Checkpoint, Half, Part, WeightId};

use crate::{Contract, Form, Settings};

/// The share of its half's weights past which a palettized model cannot afford a position table in f16.
const COSTLY_SHARE: f64 = 0.05;
const USUAL: &str = "the mode's own scheme";
const FITTED: &str = "it drifts least at this size";
const INHERITED: &str = "small, and every layer inherits its error";

/// How each matrix of a quantized model is stored. It is empty if all weights stay floats.
#[derive(Clone, Default)]
pub struct WeightPlan(BTreeMap<WeightId, Storage>);

impl WeightPlan {
    /// The plan for a mode. It is empty if the target compresses the weights itself.
    pub(crate) fn new(model: &Checkpoint, mode: Mode, contract: &Contract, settings: &Settings) -> Self {
        let plan = |(id, _): (WeightId, &Constant)| {
            let chosen = settings.size_fit.as_ref().and_then(|fit| fit.choices.get(&id));
            let mut storage = match (mode.scheme, contract.form) {
                _ if !can_quantize(id, contract) => Storage::new(None, "the runtime takes it only as floats"),
                _ if mode.name == Mode::MIXED => Storage::new(chosen.map(|(scheme, _)| *scheme), FITTED),
                (usual, Form::Graphs) => without_saturation(in_graph(model, id, usual?), id, contract),
                (usual, _) => in_weights_file(&model[id], usual?, contract),
            };
            if contract.form != Form::Graphs {
                storage.norm = id.norm_before().map(|norm| model[norm].clone());
            }
            storage.cost = chosen.and_then(|(_, cost)| *cost);
            storage.codes = settings.calibration.as_ref().and_then(|calibration| calibration.codes.get(&id)).cloned();
            Some((id, storage))
        };
        Self(model.weights_by_id().filter(|(_, weight)| weight.shape().len() > 1).filter_map(plan).collect())
    }

    /// Each matrix, in the order of [`WeightId`].
    pub fn iter(&self) -> impl Iterator<Item = (WeightId, &Storage)> {
        self.0.iter().map(|(id, storage)| (*id, storage))
    }

    /// How a weight is stored, if it is a matrix that the plan covers.
    pub fn get(&self, id: WeightId) -> Option<&Storage> {
        self.0.get(&id)
    }

    /// A weight's scheme, unless it stays in floating point.
    pub fn scheme(&self, id: WeightId) -> Option<Scheme> {
        self.get(id)?.scheme
    }

    /// A weight's codes and scales, unless it stays in floating point.
    pub fn compress(&self, id: WeightId, weight: &Constant) -> Result<Option<Compressed>> {
        self.get(id).map_or(Ok(None), |storage| storage.compress(weight))
    }

    /// The pass that applies the plan to a graph.
    pub fn pass(&self) -> Quantize {
        // The token embedding also gives the logits, unless a matrix of their own comes later and takes its place.
        let tied = self
            .get(Half::Decoder.weight(Part::TokenEmbedding))
            .map(|storage| (Half::Decoder.weight(Part::Logits), storage));
        Quantize(tied.into_iter().chain(self.iter()).map(|(id, storage)| (id.scope(), storage.clone())).collect())
    }

    pub(crate) fn retain(&mut self, is_written: impl Fn(WeightId) -> bool) {
        self.0.retain(|id, _| is_written(*id));
    }
}

/// A graph can spend more bits on the matrices that matter most.
fn in_graph(model: &Checkpoint, id: WeightId, usual: Scheme) -> Storage {
    const FIRST_ATTENTION: &str = "the first attention is more sensitive than the later ones";
    let (float, int8) = (None, Some(Scheme::Int8));
    let (is_first_layer, is_four_bit) = (id.half == Half::Encoder && id.layer == Some(0), usual.bits() == 4);
    let (scheme, reason) = match id.part {
        Part::Positions if matches!(usual, Scheme::Palette(_)) && share_of_positions(model, id) > COSTLY_SHARE => {
            (int8, "sensitive, but a large part of so small a model")
        }
        Part::Positions | Part::Conv1 => (float, INHERITED),
        Part::Conv2 => (int8, "every layer inherits its error"),
        Part::Value(_) | Part::AttentionOutput(_) if is_first_layer => {
            (float, "the most sensitive matrices of Whisper")
        }
        Part::Query(_) | Part::Key(_) if is_first_layer && usual == Scheme::Int8 => (float, FIRST_ATTENTION),
        Part::Query(_) | Part::Key(_) if is_first_layer && is_four_bit => (int8, FIRST_ATTENTION),
        Part::TokenEmbedding | Part::Logits if usual != Scheme::Signed8 => {
            (int8, "the vocabulary is also read as a table")
        }
        Part::Value(_) | Part::AttentionOutput(_) if is_four_bit => {
            (int8, "values and outputs are the next most sensitive")
        }
        _ if !model[id].row_len().is_multiple_of(usual.block_len()) => (int8, "its rows do not divide into groups"),
        _ => (Some(usual), USUAL),
    };
    Storage::new(scheme, reason)
}

/// Whether a matrix multiplies a whole window's rows at once, where the others take one token.
fn reads_audio(id: WeightId) -> bool {
    id.half == Half::Encoder || matches!(id.part, Part::Key(CrossAttention) | Part::Value(CrossAttention))
}

/// The kernels for rows that are rounded whole add two products in 16 bits, on an x86 CPU without VNNI.
fn without_saturation(storage: Storage, id: WeightId, contract: &Contract) -> Storage {
    match storage.scheme == Some(Scheme::Signed8) && (reads_audio(id) || !contract.rounds_in_blocks) {
        true => Storage::new(Some(Scheme::Signed7), "with 8 bits, its sums would saturate on some CPUs"),
        false => storage,
    }
}

/// The runtime of a weights-only format says which matrices may be quantized.
fn can_quantize(id: WeightId, contract: &Contract) -> bool {
    match (contract.form, id.part) {
        (Form::Weights { .. }, Part::Positions) => false,
        (Form::Weights { quantizes_convolutions }, Part::Conv1 | Part::Conv2) => quantizes_convolutions,
        _ => true,
    }
}

/// Where a file can mix types, a matrix that is too narrow for the mode's blocks gets shorter ones.
fn in_weights_file(weight: &Constant, usual: Scheme, contract: &Contract) -> Storage {
    let mixture = contract.mixture.filter(|_| !weight.row_len().is_multiple_of(usual.block_len()));
    let Some(mixture) = mixture else { return Storage::new(Some(usual), USUAL) };
    let others = mixture.schemes_dividing(weight.row_len()).filter(|other| other.bits() >= usual.bits());
    Storage::new(others.min_by_key(|other| other.bits()), "its rows do not divide into the mode's blocks")
}

impl Contract {
    /// The schemes that a mixture may give a matrix in place of floats.
    pub fn schemes_for(&self, id: WeightId, weight: &Constant) -> Vec<Scheme> {
        let suits = |scheme: &Scheme| match id.part {
            Part::Positions | Part::Conv1 => *scheme == Scheme::Int8,
            Part::Conv2 => scheme.block_len() == 1,
            _ => true,
        };
        let mixture = self.mixture.iter().filter(|_| can_quantize(id, self));
        let offered = mixture.flat_map(|mixture| {
            let is_fast = |scheme: &Scheme| !reads_audio(id) || mixture.schemes.contains(scheme);
            mixture.schemes_dividing(weight.row_len()).filter(is_fast)
        });
        offered.filter(suits).collect()
    }
}

/// The part of a half's weights that is its position table. Of the encoder's, only the window's rows are stored.
fn share_of_positions(model: &Checkpoint, table: WeightId) -> f64 {
    let rows =
        if table.half == Half::Encoder { model.dimensions().encoder.positions } else { model[table].row_count() };
    let others = model.weights_by_id().filter(|(id, _)| id.half == table.half && *id != table);
    let (own, others) =
        (rows * model[table].row_len(), others.map(|(_, weight)| weight.element_count()).sum::<usize>());
    own as f64 / (own + others) as f64
}
