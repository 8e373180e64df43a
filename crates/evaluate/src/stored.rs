//! Reads back what a weights-only target writes, and holds each stored tensor to the error of its own scheme.

use rayon::prelude::*;
use tempfile::TempDir;
use wgc_driver::{Compiled, Form, Precision, Result, output};
use wgc_ir::Constant;
use wgc_quantize::{Mode, Scheme};
use wgc_whisper::{Checkpoint, Part, WeightId};

use crate::temp_file_error;

/// A few times the relative error of rounding to f32, f16 and bf16.
const F32_ERROR: f64 = 1e-6;
const F16_ERROR: f64 = 2e-3;
const BF16_ERROR: f64 = 1e-2;
/// Codes may have this many times the error of rounding uniform noise. Calibrated ones trade more of it for their output.
const ROUNDED: f64 = 1.5;
const CALIBRATED: f64 = 3.0;
/// Rounding to two bits stays under this, and a matrix at half its scale does not.
const MAX_ROUNDING_ERROR: f64 = 0.45;
/// What a target that compresses weights its own way is allowed. Zeros are at 1.
const UNKNOWN_SCHEME_ERROR: f64 = 0.7;

/// A weights-only model as its runtime will find it.
pub(crate) struct StoredModel {
    pub model: Checkpoint,
    _folder: Option<TempDir>,
}

impl StoredModel {
    /// `None` for a target that writes graphs.
    pub(crate) fn of(compiled: &Compiled) -> Result<Option<Self>> {
        if compiled.plan.stored_model.is_some() || compiled.plan.recipe.contract.form == Form::Graphs {
            return Ok(compiled.plan.stored_model.clone().map(|model| Self { model, _folder: None }));
        }
        let folder = tempfile::tempdir().map_err(temp_file_error)?;
        output::write_scratch(compiled.files(), folder.path())?;
        let path = match output::entries(compiled.files())[..] {
            [ref only] => folder.path().join(only.name),
            _ => folder.path().into(),
        };
        Ok(Some(Self { model: wgc_driver::open(path)?, _folder: Some(folder) }))
    }
}

/// How far one tensor is from what it should be.
#[derive(Clone, Copy)]
pub(crate) struct TensorError {
    pub id: WeightId,
    pub error: f64,
    pub limit: f64,
}

#[derive(Clone, Copy)]
enum Bound {
    Relative(f64),
    /// This many times the error of rounding to a scheme.
    Rounding(Scheme, f64),
}

/// Each stored tensor against the model that was compiled.
pub(crate) fn against_source(compiled: &Compiled, stored: Option<&Checkpoint>) -> Result<Vec<TensorError>> {
    let (recipe, mut pairs) = (&compiled.plan.recipe, Vec::new());
    let float_error = match recipe.precision {
        Precision::F32 => F32_ERROR,
        Precision::Bf16 => BF16_ERROR,
        _ => F16_ERROR,
    };
    for (id, weight) in compiled.request.adjusted.weights_by_id() {
        let read = stored.map(|stored| stored.weight(&id.to_string()).unwrap_or(&stored[stored.output_id()]).clone());
        match (recipe.weights.get(id).zip(recipe.weights.scheme(id)), read) {
            (Some((storage, scheme)), read) => {
                let values = storage.compress(weight)?.expect("it has a scheme").values();
                let bound = Bound::Rounding(scheme, if storage.codes.is_some() { CALIBRATED } else { ROUNDED });
                pairs.push((id, read.clone().unwrap_or(values.clone()), weight.clone(), bound));
                pairs.extend(read.map(|read| (id, read, values, Bound::Relative(F16_ERROR))));
            }
            (None, Some(read)) => {
                let is_unplanned = weight.shape().len() > 1 && recipe.weights.get(id).is_none();
                let bound = match recipe.mode.filter(|_| is_unplanned).map(|mode| mode.scheme) {
                    Some(Some(scheme)) => Bound::Rounding(scheme, ROUNDED),
                    Some(None) => Bound::Relative(UNKNOWN_SCHEME_ERROR),
                    None => Bound::Relative(float_error),
                };
                pairs.push((id, read, weight.clone(), bound));
            }
            (None, None) => {}
        }
    }
    pairs.into_par_iter().map(|(id, got, wanted, bound)| measure(id, &got, &wanted, bound)).collect()
}

/// The tensors of somebody's file against those of its original, each held to the coarsest type in either.
///
/// A kind of tensor is left out if over a quarter of that kind differ: those were trained or calibrated, not damaged.
pub(crate) fn against_original(model: &Checkpoint, original: &Checkpoint) -> Result<Vec<TensorError>> {
    let dtypes = || [model, original].into_iter().flat_map(|each| &each.provenance().dtypes);
    let float_error = if dtypes().any(|dtype| dtype == "bf16") { BF16_ERROR } else { F16_ERROR };
    let coarsest = dtypes().filter_map(|dtype| scheme_of(dtype)).min_by_key(|scheme| scheme.bits());
    // ONNX Runtime's quantizers may give a whole matrix one scale, which no scheme here describes.
    if coarsest.is_some() && [model, original].iter().any(|each| each.provenance().container == "onnx") {
        return Ok(Vec::new());
    }
    let compare = |(id, weight): (WeightId, &Constant)| {
        let scheme = coarsest.filter(|_| weight.shape().len() > 1 && id.part != Part::Positions);
        let bound = scheme.map_or(Bound::Relative(float_error), |scheme| Bound::Rounding(scheme, CALIBRATED));
        original.weight(&id.to_string()).map(|wanted| measure(id, weight, wanted, bound))
    };
    let errors =
        Vec::from_iter(model.weights_by_id()).into_par_iter().filter_map(compare).collect::<Result<Vec<_>>>()?;
    let (matrices, vectors): (Vec<_>, Vec<_>) = errors.into_iter().partition(|each| model[each.id].shape().len() > 1);
    let (biases, scales): (Vec<_>, Vec<_>) = vectors.into_iter().partition(|each| each.id.is_bias);
    let is_same =
        |kind: &Vec<TensorError>| 4 * kind.iter().filter(|each| each.error > each.limit).count() <= kind.len();
    let is_same_model = is_same(&matrices);
    Ok([matrices, biases, scales].into_iter().filter(|kind| is_same_model && is_same(kind)).flatten().collect())
}

/// A scheme that is at least as coarse as an element type of a file, unless that is a float.
pub(crate) fn scheme_of(dtype: &str) -> Option<Scheme> {
    match dtype.strip_prefix("int").and_then(|bits| bits.parse().ok()) {
        Some(8..) => Some(Scheme::Signed8),
        Some(bits) => Some(Scheme::Offset(bits, 128)),
        None => Mode::named(dtype)?.scheme,
    }
}

fn measure(id: WeightId, got: &Constant, wanted: &Constant, bound: Bound) -> Result<TensorError> {
    if got.shape() != wanted.shape() {
        return Ok(TensorError { id, error: f64::INFINITY, limit: 1.0 });
    }
    let (mut error, mut noise, mut norm) = (0.0, 0.0, f64::MIN_POSITIVE);
    for rows in wanted.blocks() {
        let (got, values) = (got.rows(rows.clone())?.to_vec()?, wanted.rows(rows)?.to_vec()?);
        error += got.iter().zip(&values).map(|(got, wanted)| f64::from(got - wanted).powi(2)).sum::<f64>();
        norm += values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        if let Bound::Rounding(scheme, _) = bound {
            let step = |group: &[f32]| 2.0 * f64::from(wgc_ir::peak(group)) / f64::from((1 << scheme.bits()) - 1);
            let groups = values.chunks(scheme.group_len(wanted.row_len()));
            noise += groups.map(|group| group.len() as f64 * step(group).powi(2) / 12.0).sum::<f64>();
        }
    }
    let rounding = (noise / norm).sqrt();
    let limit = match bound {
        Bound::Relative(limit) => limit,
        // Below four bits, calibration does move weights further than the cap.
        Bound::Rounding(scheme, CALIBRATED) if scheme.bits() < 4 => (CALIBRATED * rounding).min(UNKNOWN_SCHEME_ERROR),
        Bound::Rounding(_, times) => (times * rounding).min(MAX_ROUNDING_ERROR),
    };
    Ok(TensorError { id, error: (error / norm).sqrt(), limit: limit.max(F32_ERROR) })
}
