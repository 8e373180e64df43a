//! Each layer's error and largest value, which say where a fault starts.

use serde::Serialize;
use wgc_driver::Signal;

use crate::runner::stage::Stage;
use crate::runner::trace::{Trace, output_key};

/// Most of each logit is common to all tokens and cancels, so what is left has a larger relative error.
const LOGITS_ALLOWANCE: f64 = 2.0;
/// Logits of zeros are at 1.
const MAX_LOGITS_ERROR: f64 = 0.9;

/// One graph that ships.
#[derive(Clone, Debug, Serialize)]
pub struct GraphReport {
    /// The module's name.
    pub name: String,
    /// Its layers, in order.
    pub layers: Vec<LayerReport>,
    /// Its outputs that the plain model has too.
    pub outputs: Vec<OutputReport>,
}

/// One layer. In JSON, a number that is not finite is `null`.
#[derive(Clone, Debug, Serialize)]
pub struct LayerReport {
    /// Such as `encoder.3`.
    pub name: String,
    /// The relative error of its result on one window, if the plain model has that.
    pub error: Option<f64>,
    /// The largest magnitude computed in it, over all the speech.
    pub peak: f32,
    /// For a layer in f16, how many times larger its values could be. Below 1, it overflows.
    pub headroom: Option<f32>,
    /// The scope of the first op whose result f16 could not hold.
    pub overflow: Option<String>,
    /// The largest magnitude that the op with the least headroom can give.
    #[serde(skip)]
    pub(crate) limit: f32,
}

/// One output of a graph.
#[derive(Clone, Debug, Serialize)]
pub struct OutputReport {
    /// The port's name.
    pub name: String,
    /// Its relative error.
    pub error: f64,
    /// The largest error that is usual for the mode.
    pub bound: f64,
}

impl GraphReport {
    /// The errors of a stage's trace against another model's, with the peaks of all its runs so far.
    pub(crate) fn new(stage: &Stage, trace: &Trace, expected: &Trace, bound: f64) -> Self {
        let (module, mut layers) = (stage.module(), Vec::<LayerReport>::new());
        for node in module.nodes() {
            let name = if node.scope.is_empty() { "input" } else { node.layer() };
            let is_tapped = module.taps().iter().any(|tap| tap.name == name);
            let Some(peak) = stage.peak(node).or(is_tapped.then_some(0.0)) else { continue };
            let layer = match layers.iter().rposition(|layer| layer.name == name) {
                Some(index) => &mut layers[index],
                None => {
                    let error = trace.error(name, expected);
                    layers.push_mut(LayerReport {
                        name: name.into(),
                        error,
                        peak: 0.0,
                        headroom: None,
                        overflow: None,
                        limit: 0.0,
                    })
                }
            };
            if layer.overflow.is_none() {
                layer.peak = layer.peak.max(peak);
                let is_tighter = |limit: &f32| peak > 0.0 && layer.headroom.is_none_or(|least| limit / peak < least);
                if let Some(limit) = stage.limit(node).filter(is_tighter) {
                    (layer.headroom, layer.limit) = (Some(limit / peak), limit);
                    layer.overflow = (peak > limit).then(|| node.scope.to_string());
                }
            }
        }
        let compared = module.outputs().iter().filter_map(|port| {
            let signal = stage.signal(port)?;
            let error = trace.error(output_key(signal)?, expected)?;
            let bound =
                if *signal == Signal::Logits { (LOGITS_ALLOWANCE * bound).min(MAX_LOGITS_ERROR) } else { bound };
            Some(OutputReport { name: port.name.clone(), error, bound })
        });
        Self { name: module.name().into(), layers, outputs: compared.collect() }
    }

    /// Each compared layer and then each output, with its error and its bound. `bound` is that of the layers.
    pub fn errors(&self, bound: f64) -> impl Iterator<Item = (String, f64, f64)> {
        let layers = self.layers.iter().filter_map(move |layer| Some((layer.name.clone(), layer.error?, bound)));
        layers.chain(self.outputs.iter().map(|each| (format!("{}'s {}", self.name, each.name), each.error, each.bound)))
    }
}
