//! Finds the model that drifts least among those that fit a size.
//!
//! Costs are estimated, and sizes are not: each size is that of a real compile, which reads no weight.

mod knapsack;

use std::sync::Arc;

use wgc_driver::{ByteSize, Error, Job, Planned, Progress, Result, Settings, SizeFit, Target};
use wgc_quantize::{Mode, Scheme};
use wgc_speech::Speech;
use wgc_whisper::{Checkpoint, WeightId};

use crate::calibrate::before_running;
use crate::calibrate::costs::{self, Candidates, Costs};
use crate::jobs_for_modes;
use knapsack::{Alternative, Knapsack};

/// A mixture leaves this much free, so that its folder still fits with the manifest in it.
const MANIFEST_BYTES: u64 = 8_000;

/// Sets a job's mode, and the scheme of each matrix, so that what ships has at most `max_size`.
///
/// `calibration` is the speech that the job will then be [calibrated](crate::calibrate) on, if any.
pub fn fit(
    checkpoint: &Checkpoint,
    job: &mut Job,
    max_size: ByteSize,
    calibration: Option<&Speech>,
    progress: &dyn Progress,
) -> Result<()> {
    let (target, settings) = (job.target, &mut job.settings);
    (settings.quantization, settings.calibration) = (None, None);
    settings.size_fit = Some(Arc::new(SizeFit::new(max_size, [])));
    let planned = Planned::new(checkpoint, target, settings)?;
    let mut search = Search { checkpoint, target, settings: settings.clone(), max_size, calibration, progress };
    let in_floats = search.size(settings)?;
    if in_floats <= max_size.0 {
        return Ok(());
    }
    search.settings.calibration = calibration.map(|speech| before_running(&planned, speech)).transpose()?.map(Arc::new);
    *settings = if target.contract().mixture.is_some() {
        search.best_mixture(&planned)?
    } else {
        search.best_mode(in_floats)?
    };
    settings.calibration = None;
    Ok(())
}

struct Search<'a> {
    checkpoint: &'a Checkpoint,
    target: &'a dyn Target,
    /// With no mode.
    settings: Settings,
    max_size: ByteSize,
    calibration: Option<&'a Speech>,
    progress: &'a dyn Progress,
}

impl Search<'_> {
    fn size(&self, settings: &Settings) -> Result<u64> {
        self.progress.step(0)?;
        Ok(wgc_driver::compile(self.checkpoint, self.target, settings)?.shipped_bytes())
    }

    fn too_small(&self, smallest: u64) -> Error {
        let (format, consumer, smallest) =
            (self.target.format(), self.target.consumer(), ByteSize(smallest).rounded_up());
        Error::Refused(format!(
            "this model does not fit {} as {format} for {consumer}. The smallest size that it fits is {smallest}. \
             Give --max-size at least that, with its unit, or take a smaller model or another format",
            self.max_size
        ))
    }

    fn with_choices(&self, mode: &str, schemes: impl Iterator<Item = (WeightId, Scheme)>, costs: &Costs) -> Settings {
        let choices = schemes.map(|(id, scheme)| (id, (scheme, costs.get(&(id, scheme)).copied())));
        let mut settings = self.settings.clone();
        (settings.quantization, settings.size_fit) =
            (Some(mode.into()), Some(Arc::new(SizeFit::new(self.max_size, choices))));
        settings.usable_by(self.target)
    }

    /// For a format with one type for all matrices.
    fn best_mode(&self, mut smallest: u64) -> Result<Settings> {
        let (job, mut fitting) = (Job { target: self.target, settings: self.settings.clone() }, Vec::new());
        for Job { settings, .. } in jobs_for_modes(self.checkpoint, &job, &[])?.into_iter().skip(1) {
            let size = self.size(&settings)?;
            smallest = smallest.min(size);
            if size <= self.max_size.0 {
                fitting.push(Planned::new(self.checkpoint, self.target, &settings)?);
            }
        }
        let schemes = |planned: &Planned| {
            Vec::from_iter(planned.plan.recipe.weights.iter().filter_map(|(id, storage)| Some((id, storage.scheme?))))
        };
        let mut candidates = Candidates::new();
        for (id, scheme) in fitting.iter().flat_map(schemes) {
            let known = candidates.entry(id).or_default();
            known.extend((!known.contains(&scheme)).then_some(scheme));
        }
        let costs = match &fitting[..] {
            [first, _, ..] => costs::estimate(first, &candidates, self.calibration, self.progress)?,
            _ => Costs::new(),
        };
        let each = fitting
            .iter()
            .map(|planned| self.with_choices(&planned.plan.recipe.name(), schemes(planned).into_iter(), &costs));
        let kl =
            |settings: &Settings| settings.size_fit.as_ref().and_then(|fit| fit.estimated_kl()).unwrap_or(f64::MAX);
        each.min_by(|a, b| kl(a).total_cmp(&kl(b))).ok_or_else(|| self.too_small(smallest))
    }

    /// For a format in which each matrix has a type of its own.
    fn best_mixture(&self, in_floats: &Planned) -> Result<Settings> {
        let (model, contract) = (&in_floats.request.model, self.target.contract());
        let planned =
            Planned::new(self.checkpoint, self.target, &self.with_choices(Mode::MIXED, [].into_iter(), &Costs::new()))?;
        let written = planned.plan.recipe.weights.iter().map(|(id, _)| (id, contract.schemes_for(id, &model[id])));
        let candidates: Candidates = written.filter(|(_, schemes)| !schemes.is_empty()).collect();

        let bytes = |id: WeightId, scheme: Option<Scheme>| {
            let (rows, row_len) = (model[id].row_count(), model[id].row_len());
            (rows * scheme.map_or(row_len * planned.plan.recipe.precision.bytes(), |scheme| scheme.row_bytes(row_len)))
                as u64
        };
        let least = |(&id, schemes): (&WeightId, &Vec<Scheme>)| {
            Some((id, *schemes.iter().min_by_key(|&&scheme| bytes(id, Some(scheme)))?))
        };
        let smallest = self.with_choices(Mode::MIXED, candidates.iter().filter_map(least), &Costs::new());
        let least_bytes = self.size(&smallest)? + MANIFEST_BYTES;
        let spare = self.max_size.0.checked_sub(least_bytes).ok_or_else(|| self.too_small(least_bytes))?;

        let costs = costs::estimate(&planned, &candidates, self.calibration, self.progress)?;
        let alternatives = |(&id, schemes): (&WeightId, &Vec<Scheme>)| {
            // Where nothing was measured, more bits are still better.
            let cost = |scheme: Scheme| {
                costs.get(&(id, scheme)).copied().unwrap_or(0.25_f64.powi(scheme.bits() as i32) * 1e-3)
            };
            let all = schemes.iter().copied().map(Some).chain([None]);
            all.map(|scheme| Alternative {
                choice: scheme.map(|scheme| (id, scheme)),
                bytes: bytes(id, scheme),
                cost: scheme.map_or(0.0, cost),
            })
            .collect()
        };
        let knapsack = Knapsack::new(candidates.iter().map(alternatives).collect(), spare);

        // The knapsack's sizes leave out graphs, padding and copies, so its capacity is searched for.
        let (mut best, mut open) = (smallest, 0..knapsack.capacities());
        while !open.is_empty() {
            let capacity = open.start.midpoint(open.end);
            let settings = self.with_choices(Mode::MIXED, knapsack.best(capacity).into_iter().flatten(), &costs);
            if self.size(&settings)? + MANIFEST_BYTES <= self.max_size.0 {
                (best, open.start) = (settings, capacity + 1);
            } else {
                open.end = capacity;
            }
        }
        Ok(best)
    }
}
