//! What a graph's layers gave for one window, to compare with another form of the model.

use std::collections::HashMap;

use wgc_driver::Signal;
use wgc_interpreter::Tensor;
use wgc_ir::Layout;

/// Rows of each tap, and of each output that has a meaning. A decoder's rows add up from step to step.
#[derive(Clone, Default)]
pub(crate) struct Trace(HashMap<String, Rows>);

#[derive(Clone)]
struct Rows {
    /// How many numbers come before these: an earlier graph may have taken the prompt.
    start: usize,
    values: Vec<f32>,
}

/// Which rows of a run's results to record, and where they lie in the text. With none, all.
pub(crate) type Span = Option<std::ops::Range<usize>>;

/// The name under which an output of this signal is traced.
pub(crate) fn output_key(signal: &Signal) -> Option<&'static str> {
    match signal {
        Signal::Mel => Some("-> mel"),
        Signal::Audio(_) => Some("-> audio"),
        Signal::Logits => Some("-> logits"),
        _ => None,
    }
}

impl Trace {
    pub(crate) fn record(&mut self, name: &str, rows: &Tensor, span: &Span) {
        let (values, width) = (rows.values(), rows.shape().last().copied().unwrap_or(1));
        let (start, count) = span.as_ref().map_or((0, values.len()), |span| (span.start * width, span.len() * width));
        let recorded = self.0.entry(name.into()).or_insert(Rows { start, values: Vec::new() });
        recorded.values.extend(values.iter().take(count));
    }

    pub(crate) fn record_output(&mut self, signal: &Signal, output: &Tensor, span: &Span) {
        let Some(key) = output_key(signal) else { return };
        match signal {
            &Signal::Audio(layout) => self.record(key, &in_rows(output, layout), span),
            Signal::Logits => {
                self.record(key, &centred(output, span.as_ref().map_or(usize::MAX, |span| span.len())), span)
            }
            _ => self.record(key, output, span),
        }
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The relative L2 error of these rows against the same ones of `expected`, if both have the name.
    pub(crate) fn error(&self, name: &str, expected: &Self) -> Option<f64> {
        let (ours, expected) = (self.0.get(name)?, expected.0.get(name)?);
        let wanted = expected.values.get(ours.start..ours.start + ours.values.len())?;
        let flat = |values: &[f32]| Tensor::from_fn(&[values.len()], |index| values[index]);
        Some(flat(&ours.values).relative_error(&flat(wanted)))
    }
}

/// The first rows, each less its mean, which means nothing to a softmax.
fn centred(logits: &Tensor, rows: usize) -> Tensor {
    let width = logits.shape().last().copied().unwrap_or(1);
    let mean = |row: &[f32]| (row.iter().copied().map(f64::from).sum::<f64>() / width as f64) as f32;
    let means: Vec<f32> = logits.values().chunks(width).take(rows).map(mean).collect();
    Tensor::from_fn(&[means.len(), width], |index| logits.values()[index] - means[index / width])
}

/// A batch of one sequence, as `[1, S, D]`.
pub(crate) fn in_rows(sequence: &Tensor, layout: Layout) -> Tensor {
    if layout == Layout::ChannelsFirst { transposed(sequence) } else { sequence.clone() }
}

/// A batch of one matrix, transposed.
pub(crate) fn transposed(matrix: &Tensor) -> Tensor {
    let rows = matrix.shape()[1];
    let columns = matrix.values().len() / rows;
    Tensor::from_fn(&[1, columns, rows], |index| matrix.values()[index % rows * columns + index / rows])
}
