//! Activations in 8 bits, in the form that OpenVINO's plug-ins give to integer kernels.

use wgc_ir::{Result, TensorType, Value, shape};

use super::net::{Out, PortType};
use super::translator::{Translator, has_state};

/// Keeps a row of zeros from being divided by zero. It is normal in f16.
const LEAST_PEAK: f32 = 1e-4;

impl Translator<'_> {
    /// Returns `x` as it is. Before a compressed weight, the CPU plug-in rounds in blocks by itself if that is faster.
    ///
    /// A model with state is left to that: with a `FakeQuantize` in it, the plug-in would round the audio again at each
    /// step, and decompress a tied embedding.
    pub(super) fn round(&mut self, x: Value, block: Option<usize>, result: Value) -> Result<Out> {
        if block.is_none() && !has_state(self.module) {
            let rounded = self.round_rows(x)?;
            self.rounded.insert(result, rounded);
        }
        self.out(x)
    }

    /// Multiplies rounded rows by a weight, and by what each row was divided by.
    ///
    /// Without VNNI, the CPU plug-in's integer convolution is twice as fast as its integer `MatMul`. It drops the
    /// transposes around one only if the shapes are static.
    pub(super) fn integer_product(
        &mut self,
        [levels, peak]: [Out; 2],
        weight: Value,
        result: &TensorType,
    ) -> Result<Out> {
        let matrix = self.out(weight)?;
        let product = match result.fixed_shape().as_deref() {
            Some(&[batch, rows, outputs]) => {
                let inputs = [self.transpose(levels, &[0, 2, 1]), self.unsqueeze(matrix, 2)];
                let channels =
                    self.net.convolve(inputs, 1, 0, PortType::new(result.dtype, &shape![batch, outputs, rows]));
                self.transpose(channels, &[0, 2, 1])
            }
            _ => self.net.multiply_transposed(levels, matrix, result.into()),
        };
        Ok(self.net.elementwise("Multiply", &[product, peak], result.into()))
    }

    /// `FakeQuantize` needs a constant range, so each row is first divided by its peak. Its readers multiply that back.
    fn round_rows(&mut self, x: Value) -> Result<[Out; 2]> {
        let TensorType { dtype, shape, .. } = self.module.type_of(x);
        let (rows, whole) = (self.out(x)?, PortType::new(*dtype, shape));
        let mut column = whole.clone();
        column.dims[shape.len() - 1] = Some(1);
        let axis = self.net.indices([-1]);
        let [highest, lowest] = ["ReduceMax", "ReduceMin"]
            .map(|kind| self.net.add(kind, &[("keep_dims", &true)], &[rows, axis], column.clone()));
        let others = [self.net.add("Negative", &[], &[lowest], column.clone()), self.scalar(LEAST_PEAK, *dtype)];
        let peak =
            others.iter().fold(highest, |peak, &other| self.net.elementwise("Maximum", &[peak, other], column.clone()));

        let unit = self.net.elementwise("Divide", &[rows, peak], whole.clone());
        let [low, high] = [-128.0 / 127.0, 1.0].map(|bound| self.scalar(bound, *dtype));
        let inputs = [unit, low, high, low, high];
        let levels = self.net.add("FakeQuantize", &[("levels", &256), ("auto_broadcast", &"numpy")], &inputs, whole);
        Ok([levels, peak])
    }
}
