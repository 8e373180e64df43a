//! Gives each input what its signal asks for.

use std::collections::HashMap;

use wgc_driver::{Error, Result, Signal};
use wgc_interpreter::Tensor;
use wgc_ir::{Layout, Port};

use crate::runner::stage::Stage;
use crate::runner::trace::{in_rows, transposed};

/// What the graphs have given so far for one window.
#[derive(Clone, Default)]
pub(crate) struct WindowState {
    pub mel: Option<Tensor>,
    /// The encoder's output, in rows.
    pub audio: Option<Tensor>,
    /// The latest of each output, by name.
    pub outputs: HashMap<String, Tensor>,
    /// The inputs that stay the same from step to step, or that the consumer keeps, by name.
    pub held: HashMap<String, Tensor>,
}

/// What the consumer itself has at one step.
#[derive(Default)]
pub(crate) struct StepInputs<'a> {
    pub samples: &'a [f32],
    pub tokens: &'a [usize],
    /// The place in the text of the first of `tokens`.
    pub position: usize,
}

impl WindowState {
    pub(crate) fn inputs(&mut self, stage: &Stage, now: &StepInputs) -> Result<Vec<Tensor>> {
        stage.module().inputs().iter().map(|port| self.input(stage, port, now)).collect()
    }

    fn input(&mut self, stage: &Stage, port: &Port, now: &StepInputs) -> Result<Tensor> {
        // There is one sequence. `open` is the length of any other axis that has none of its own.
        let dims = &stage.module().type_of(port.value).shape;
        let shape = |open: usize| -> Vec<usize> {
            let is_batch = |axis| axis == 0 && dims.len() > 1;
            dims.iter()
                .enumerate()
                .map(|(axis, dim)| dim.fixed().unwrap_or(if is_batch(axis) { 1 } else { open }))
                .collect()
        };
        let given = |tensor: Option<&Tensor>, what: &str| {
            let absent = || format!("input {} is to be fed from {what}, which no earlier graph gives", port.name);
            tensor.cloned().ok_or_else(|| Error::Refused(absent()))
        };
        let (count, end) = (now.tokens.len(), now.position + now.tokens.len());
        Ok(match stage.signal(port) {
            Some(Signal::Samples) => {
                Tensor::from_fn(&shape(now.samples.len()), |index| now.samples.get(index).copied().unwrap_or(0.0))
            }
            Some(Signal::Mel) => {
                let mel = given(self.mel.as_ref(), "the spectrogram")?;
                Tensor::new(&shape(mel.shape()[mel.shape().len() - 1]), mel.values().to_vec())?
            }
            Some(Signal::Audio(Layout::ChannelsFirst)) => match self.held.get(&port.name) {
                Some(turned) => turned.clone(),
                None => {
                    let audio = given(self.audio.as_ref(), "the encoder")?;
                    let turned = Tensor::new(&shape(audio.shape()[1]), transposed(&audio).values().to_vec())?;
                    self.held.entry(port.name.clone()).or_insert(turned).clone()
                }
            },
            Some(Signal::Audio(_)) => given(self.audio.as_ref(), "the encoder")?,
            Some(Signal::OutputOf(name)) => given(self.outputs.get(name), name)?,
            Some(Signal::Tokens) => {
                Tensor::from_fn(&shape(count), |index| now.tokens.get(index).map_or(0.0, |&id| id as f32))
            }
            Some(Signal::Positions) => Tensor::from_fn(&shape(count), |index| (now.position + index) as f32),
            Some(&Signal::Slots { before, at, after }) => {
                Tensor::from_fn(&shape(end), |slot| match (slot + 1).cmp(&end) {
                    std::cmp::Ordering::Less => before,
                    std::cmp::Ordering::Equal => at,
                    std::cmp::Ordering::Greater => after,
                })
            }
            Some(Signal::Past(name)) if now.position > 0 => given(self.outputs.get(name), name)?,
            Some(Signal::PastRows(name)) if now.position > 0 => {
                let table = self.held.remove(&port.name).unwrap_or_else(|| Tensor::from_fn(&shape(0), |_| 0.0));
                let table = with_row(&table, &given(self.outputs.get(name), name)?, now.position - 1)?;
                self.held.entry(port.name.clone()).or_insert(table).clone()
            }
            _ => Tensor::from_fn(&shape(0), |_| 0.0),
        })
    }

    /// Notes a run's outputs, and returns its logits if it has any.
    pub(crate) fn absorb(&mut self, stage: &Stage, outputs: Vec<(&Port, Tensor)>) -> Option<Tensor> {
        let mut logits = None;
        for (port, output) in outputs {
            match stage.signal(port) {
                Some(Signal::Mel) => self.mel = Some(output.clone()),
                Some(&Signal::Audio(layout)) => self.audio = Some(in_rows(&output, layout)),
                Some(Signal::Logits) => logits = Some(output.clone()),
                _ => {}
            }
            self.outputs.insert(port.name.clone(), output);
        }
        logits
    }
}

/// `table` with `row` at `slot` of the one axis on which their shapes differ.
fn with_row(table: &Tensor, row: &Tensor, slot: usize) -> Result<Tensor> {
    let axis = table.shape().iter().zip(row.shape()).position(|(long, short)| long != short);
    let Some(axis) = axis.filter(|&axis| slot < table.shape()[axis] && row.shape()[axis] == 1) else {
        return Err(Error::Refused(format!("{:?} is not row {slot} of a cache of {:?}", row.shape(), table.shape())));
    };
    let (inner, mut values): (usize, _) = (table.shape()[axis + 1..].iter().product(), table.values().to_vec());
    for (block, piece) in values.chunks_mut(table.shape()[axis] * inner).zip(row.values().chunks(inner)) {
        block[slot * inner..].iter_mut().zip(piece).for_each(|(stored, fresh)| *stored = *fresh);
    }
    Ok(Tensor::new(table.shape(), values)?)
}
