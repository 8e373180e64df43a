//! One job's calibration, while its codes are being chosen.

use std::cell::LazyCell;
use std::sync::Arc;

use wgc_driver::{Calibration, Planned, Result};
use wgc_ir::{Constant, DType};
use wgc_quantize::{GptqSolver, Spill, Statistics};
use wgc_whisper::{Half, Part, WeightId};

use super::layer::Input;
use super::outliers;
use super::sweep::{StatisticsSink, new_spill};
use crate::temp_file_error;

/// Those of all the jobs of one sweep, and the temporary file that holds their codes.
pub(super) struct Tunings<'p> {
    each: Vec<Tuning<'p>>,
    spill: Arc<Spill>,
}

struct Tuning<'p> {
    planned: &'p Planned,
    found: Calibration,
}

impl Tuning<'_> {
    /// The matrices that it needs codes for. A position table multiplies nothing, so it is only rounded.
    fn wanted(&self) -> impl Iterator<Item = WeightId> {
        let quantized = self.planned.plan.recipe.weights.iter().filter(|(_, storage)| storage.scheme.is_some());
        quantized.map(|(id, _)| id).filter(|id| id.part != Part::Positions)
    }

    /// Whether it quantizes any matrix that multiplies this.
    fn reads(&self, input: &Input) -> bool {
        input.readers.iter().any(|(id, _)| self.planned.plan.recipe.weights.scheme(*id).is_some())
    }

    /// Chooses the codes of the matrices that read an input, after multiplying their columns by `factors`.
    fn choose(
        &mut self,
        input: &Input,
        factors: Option<&Constant>,
        solver: &GptqSolver,
        spill: &Arc<Spill>,
    ) -> Result<()> {
        for (id, weight) in &input.readers {
            let scaled = factors.map(|factors| weight.scale(factors)).transpose()?;
            self.found.adjusted.extend(scaled.clone().map(|scaled| (*id, scaled)));
            let Some(scheme) = self.planned.plan.recipe.weights.scheme(*id) else { continue };
            let solution = solver.solve(scaled.as_ref().unwrap_or(weight), scheme)?;
            if let Some(bias) = id.bias() {
                let folded = self.folded_scale(*id);
                self.adjust(bias, &solution.shortfall, |bias, lacking| bias + lacking / folded)?;
            }
            self.found.codes.insert(*id, solution.spill(spill).map_err(temp_file_error)?);
        }
        Ok(())
    }

    /// What folding multiplies a matrix's bias by.
    fn folded_scale(&self, id: WeightId) -> f32 {
        let sizes = self.planned.request.model.dimensions();
        let stack = sizes.decoder.filter(|_| id.half == Half::Decoder).unwrap_or(sizes.encoder);
        let is_scaled = self.planned.plan.recipe.fold_layer_norm && matches!(id.part, Part::Query(_));
        if is_scaled { ((sizes.width / stack.heads) as f32).sqrt().recip() } else { 1.0 }
    }

    /// Replaces a vector by a function of each of its numbers and of `others`.
    fn adjust(&mut self, id: WeightId, others: &[f32], combine: impl Fn(f32, f32) -> f32) -> Result<()> {
        let vector = &self.planned.request.model[id];
        let values: Vec<f32> =
            vector.to_vec()?.into_iter().zip(others).map(|(own, &other)| combine(own, other)).collect();
        self.found.adjusted.insert(id, vector.with_values(values));
        Ok(())
    }

    fn finish(mut self) -> Calibration {
        let missed = self.wanted().filter(|id| !self.found.codes.contains_key(id)).count();
        if self.planned.plan.recipe.weights.iter().next().is_none() {
            self.found
                .warnings
                .push("this mode compresses the weights its own way, so --calibrate changes nothing".into());
        } else if missed > 0 {
            let warning =
                format!("the speech tells nothing of {missed} matrices, so they are rounded as without --calibrate");
            self.found.warnings.push(warning);
        }
        self.found
    }
}

impl<'p> Tunings<'p> {
    pub(super) fn new(plans: &'p [Planned], blank: Calibration) -> Result<Self> {
        Ok(Self {
            each: plans.iter().map(|planned| Tuning { planned, found: blank.clone() }).collect(),
            spill: new_spill()?,
        })
    }

    pub(super) fn finish(self) -> impl Iterator<Item = Calibration> {
        self.each.into_iter().map(Tuning::finish)
    }
}

impl StatisticsSink for Tunings<'_> {
    fn wants(&self, half: Half) -> bool {
        self.each.iter().flat_map(Tuning::wanted).any(|id| id.half == half)
    }

    fn reads(&self, input: &Input) -> bool {
        self.each.iter().any(|tuning| tuning.reads(input))
    }

    /// Chooses every job's codes for the matrices that read one input.
    fn take(&mut self, input: &Input, statistics: &Statistics) -> Result<()> {
        let spill = &self.spill;
        let shared = LazyCell::new(|| GptqSolver::new(statistics, input.matrix_use));
        for tuning in self.each.iter_mut().filter(|tuning| tuning.reads(input)) {
            let Some(norm) = input.norm.filter(|_| tuning.planned.plan.recipe.rounds_activations()) else {
                shared.iter().try_for_each(|solver| tuning.choose(input, None, solver, spill))?;
                continue;
            };
            let factors = outliers::factors(statistics, input.readers.iter().map(|(_, weight)| weight))?;
            let Some(solver) = GptqSolver::new(&statistics.divided(&factors), input.matrix_use) else { continue };
            for vector in [norm].into_iter().chain(norm.bias()) {
                tuning.adjust(vector, &factors, |number, factor| number / factor)?;
            }
            tuning.choose(input, Some(&Constant::literal(DType::F32, &[factors.len()], factors)?), &solver, spill)?;
        }
        Ok(())
    }
}
