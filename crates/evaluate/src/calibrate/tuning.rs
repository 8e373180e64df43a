//! What one build wants of each weight, and the weights that have been found for it.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use wgc_driver::{Calibration, Planned, Result, Settings, Target};
use wgc_ir::{Constant, DType, Leaf, LeafError};
use wgc_quantize::{GptqSolver, Scheme, Spill, Statistics, Survey};
use wgc_whisper::Checkpoint;

use super::layer::Input;
use super::named::name_of;
use super::outliers;
use crate::unspillable;

pub(super) struct Tuning {
    schemes: HashMap<String, Scheme>,
    moves_outliers: bool,
    folds: bool,
    found: HashMap<String, Constant>,
}

/// Other values for a vector. Unlike a literal, it is laid out as any weight is.
fn in_place_of(vector: &Constant, values: Vec<f32>) -> Constant {
    struct Held(Vec<f32>);

    impl Leaf for Held {
        fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
            out.copy_from_slice(&self.0[rows]);
            Ok(())
        }
    }

    let (file, tensor) = vector.origin().unwrap_or_default();
    Constant::lazy(file, tensor, vector.shape(), Held(values))
}

impl Tuning {
    /// Also gives the model with the build's prompt and window.
    pub(super) fn survey(
        checkpoint: &Checkpoint,
        target: &dyn Target,
        settings: &Settings,
    ) -> Result<(Self, Checkpoint)> {
        let watched =
            checkpoint.weights().filter(|(name, weight)| weight.shape().len() > 1 && !name.contains("embed_positions"));
        let weights: HashMap<_, _> = watched.map(|(name, weight)| (name.to_owned(), Survey::watch(weight))).collect();
        let mut settings = settings.clone();
        settings.calibration = Some(Calibration { weights: weights.clone(), ..Calibration::default() });
        let build = Planned::new(checkpoint, target, &settings)?.build(&mut |_| Ok(()))?;
        let schemes = weights.into_iter().filter_map(|(name, weight)| Some((name, Survey::scheme(&weight)?))).collect();
        let (moves_outliers, folds) = (build.plan.recipe.rounds_activations(), build.plan.recipe.fold_layer_norm);
        Ok((Self { schemes, moves_outliers, folds, found: HashMap::new() }, build.checkpoint))
    }

    /// Whether it quantizes any weight whose name starts so.
    pub(super) fn wants(&self, prefix: &str) -> bool {
        self.schemes.keys().any(|name| name.starts_with(prefix))
    }

    /// Whether it quantizes any matrix that multiplies this.
    pub(super) fn reads(&self, input: &Input) -> bool {
        input.readers.iter().any(|(weight, _)| self.schemes.contains_key(name_of(weight)))
    }

    /// Chooses the codes of the matrices that read an input, after multiplying their columns by `factors`.
    fn choose(
        &mut self,
        input: &Input,
        factors: Option<&Constant>,
        feedback: &GptqSolver,
        codes: &Arc<Spill>,
    ) -> Result<()> {
        for (weight, bias) in &input.readers {
            let name = name_of(weight);
            let mut weight = factors.map_or(Ok(weight.clone()), |factors| weight.scale(factors))?;
            if let Some(&scheme) = self.schemes.get(name) {
                let solution = feedback.solve(&weight, scheme)?;
                if let Some(bias) = bias {
                    let corrected =
                        bias.to_vec()?.into_iter().zip(&solution.shortfall).map(|(bias, lacking)| bias + lacking);
                    self.found.insert(name_of(bias).into(), in_place_of(bias, corrected.collect()));
                }
                weight = solution.into_weight(codes).map_err(unspillable)?;
            }
            self.found.insert(name.into(), weight);
        }
        Ok(())
    }

    pub(super) fn finish(self, digest: &str) -> (Calibration, Vec<String>) {
        let missed = self.schemes.keys().filter(|name| !self.found.contains_key(*name)).count();
        let warnings = [
            (
                self.folds,
                "matrices that a layer norm is folded into are not calibrated. Leave --fold-layer-norm out".into(),
            ),
            (
                self.schemes.is_empty(),
                "this mode compresses the weights its own way, so --calibrate changes nothing".into(),
            ),
            (
                missed > 0,
                format!("the speech tells nothing of {missed} matrices, so they are rounded as without --calibrate"),
            ),
        ];
        let warnings = warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect();
        (Calibration { digest: digest.into(), weights: self.found }, warnings)
    }
}

/// Chooses every build's codes for the matrices that read one input.
pub(super) fn solve(tunings: &mut [Tuning], input: &Input, statistics: &Statistics, codes: &Arc<Spill>) -> Result<()> {
    let shared = LazyCell::new(|| GptqSolver::new(statistics, input.matrix_use));
    for tuning in tunings.iter_mut().filter(|tuning| tuning.reads(input)) {
        let Some(norm) = input.norm.as_ref().filter(|_| tuning.moves_outliers) else {
            shared.iter().try_for_each(|feedback| tuning.choose(input, None, feedback, codes))?;
            continue;
        };
        let factors = outliers::factors(statistics, input.readers.iter().map(|(weight, _)| weight))?;
        let Some(feedback) = GptqSolver::new(&statistics.divided(&factors), input.matrix_use) else { continue };
        for vector in norm {
            let divided = vector.to_vec()?.into_iter().zip(&factors).map(|(number, factor)| number / factor);
            tuning.found.insert(name_of(vector).into(), in_place_of(vector, divided.collect()));
        }
        tuning.choose(input, Some(&Constant::literal(DType::F32, &[factors.len()], factors)?), &feedback, codes)?;
    }
    Ok(())
}
