//! Estimates the KL divergence that each scheme would add in each matrix, by trying it on a sample of the rows.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;
use wgc_driver::{Planned, Progress, Result};
use wgc_quantize::{GptqSolver, RowSample, Scheme, Statistics};
use wgc_speech::Speech;
use wgc_whisper::{Half, WeightId};

use super::corpus::Corpus;
use super::gradients::{self, MatrixSensitivity};
use super::layer::Input;
use super::sweep::{StatisticsSink, Sweep};

/// The windows that gradients are taken on, at most.
const GRADIENT_WINDOWS: usize = 6;
/// For each of those, this many others give the statistics that trial codes are chosen by. Codes do better on the
/// speech that chose them, so they are never judged on it.
const OTHER_WINDOWS: usize = 2;

/// The schemes to try on each matrix.
pub(crate) type Candidates = BTreeMap<WeightId, Vec<Scheme>>;
/// In nats for each token. A matrix that the speech tells nothing of is left out.
pub(crate) type Costs = HashMap<(WeightId, Scheme), f64>;

/// With `speech`, the costs are those of calibrated codes. Without, they are of rounded ones, on the built-in clip.
pub(crate) fn estimate(
    planned: &Planned,
    candidates: &Candidates,
    speech: Option<&Speech>,
    progress: &dyn Progress,
) -> Result<Costs> {
    let sweep = Sweep::new(planned);
    let corpus = speech.map_or(Ok(Corpus::built_in(sweep.model)), |speech| Corpus::new(speech, sweep.model))?;
    let period = corpus.windows().div_ceil(GRADIENT_WINDOWS).max(if speech.is_some() { 2 } else { 1 });
    let probed = sweep.spectrograms(&corpus, |index| index % period == 0)?;
    let others =
        sweep.spectrograms(&corpus, |index| speech.is_some() && (1..=OTHER_WINDOWS).contains(&(index % period)))?;

    let mut trial = Trial { planned, candidates, untried: Vec::new(), costs: Costs::new() };
    let steps = probed.len() * gradients::steps_per_window(sweep.model) + others.len() * sweep.steps_per_window(&trial);
    progress.start(steps as u64);
    progress.describe("measuring each matrix");
    let (found, tokens) = gradients::measure(&sweep, &probed, progress)?;
    trial.untried = found.into_values().filter(|each| candidates.contains_key(&each.id)).collect();
    if !others.is_empty() {
        sweep.run(others, &mut trial, progress)?;
    }
    for matrix in std::mem::take(&mut trial.untried) {
        trial.try_schemes(&matrix, None)?;
        progress.step(0)?;
    }
    Ok(trial.costs.into_iter().map(|(key, sum)| (key, sum / tokens.max(1) as f64)).collect())
}

struct Trial<'p> {
    planned: &'p Planned,
    candidates: &'p Candidates,
    untried: Vec<MatrixSensitivity>,
    costs: Costs,
}

impl Trial<'_> {
    fn try_schemes(&mut self, matrix: &MatrixSensitivity, solver: Option<&GptqSolver>) -> Result<()> {
        let Some(sample) = matrix.sensitivity.sample(&matrix.weight)? else { return Ok(()) };
        let schemes = &self.candidates[&matrix.id];
        let costs = schemes.par_iter().map(|&scheme| self.cost(matrix.id, &sample, scheme, solver));
        for (&scheme, cost) in schemes.iter().zip(costs.collect::<Result<Vec<_>>>()?) {
            *self.costs.entry((matrix.id, scheme)).or_default() += cost;
        }
        Ok(())
    }

    fn cost(&self, id: WeightId, sample: &RowSample, scheme: Scheme, solver: Option<&GptqSolver>) -> Result<f64> {
        if let Some(solver) = solver {
            let solution = solver.solve(&sample.rows, scheme)?;
            return Ok(sample.cost(&solution.values(), if id.bias().is_some() { &solution.shortfall } else { &[] }));
        }
        let mut storage = self.planned.plan.recipe.weights.get(id).expect("each candidate is in the plan").clone();
        storage.scheme = Some(scheme);
        Ok(sample.cost(&storage.compress(&sample.rows)?.expect("it has a scheme").values().to_vec()?, &[]))
    }
}

impl StatisticsSink for Trial<'_> {
    fn wants(&self, half: Half) -> bool {
        self.candidates.keys().any(|id| id.half == half)
    }

    fn reads(&self, input: &Input) -> bool {
        input.readers.iter().any(|(id, _)| self.candidates.contains_key(id))
    }

    fn take(&mut self, input: &Input, statistics: &Statistics) -> Result<()> {
        let solver = GptqSolver::new(statistics, input.matrix_use);
        let is_reader = |matrix: &mut MatrixSensitivity| input.readers.iter().any(|(id, _)| *id == matrix.id);
        let readers = Vec::from_iter(self.untried.extract_if(.., is_reader));
        readers.iter().try_for_each(|matrix| self.try_schemes(matrix, solver.as_ref()))
    }
}
