//! Quantized weights, and the products that ONNX Runtime computes from their codes.

use std::fmt;
use std::ops::Range;

use wgc_ir::{Call, Constant, DType, Derivation, Encoding, Module, Node, Op, Result, Uses, Value};

use super::graph::{GraphWriter, int, ints};
use super::weights::MIDDLE;
use crate::cannot_express;

/// The `accuracy_level` at which `MatMulNBits` rounds each block of its input to 8 bits.
const INTEGER_ARITHMETIC: usize = 4;

/// A quantized weight that is never decoded whole: each reader takes the codes.
pub(super) struct Coded {
    codes: Constant,
    /// As `[rows, groups]`.
    scales: Constant,
    /// One for each row, if the codes are unsigned.
    zero_points: Option<Constant>,
}

impl Coded {
    /// Signed codes always are. Unsigned ones are if only lookups and layers with an input rounded in blocks read them.
    pub(super) fn of(module: &Module, weight: Value) -> Option<Self> {
        let node = module.producer(weight)?;
        if let (&Op::Cast(dtype), Call::Unary { x }) = (&node.op, node.call()) {
            return Self::of(module, x).map(|coded| Self { scales: coded.scales.cast(dtype), ..coded });
        }
        let Call::Dequantize { codes, floats, zero_points } = node.call() else { return None };
        let stored = |part| module.as_constant(part).cloned();
        let (codes, scales) = (stored(codes)?, stored(floats)?);
        match node.op {
            Op::Dequantize(Encoding::Grouped) => Some(Self { codes, scales, zero_points: None }),
            Op::Dequantize(Encoding::Affine) if takes_codes(module, &module.uses(), weight) => Some(Self {
                scales: scales.reshape(&[codes.row_count(), 1]).ok()?,
                codes,
                zero_points: stored(zero_points?),
            }),
            _ => None,
        }
    }
}

/// Whether each reader of a weight can take its unsigned codes.
fn takes_codes(module: &Module, uses: &Uses, weight: Value) -> bool {
    let can_take = |reader: &&Node| match (&reader.op, reader.call()) {
        (Op::Cast(_), _) => takes_codes(module, uses, reader.result()),
        (_, Call::Linear { x, .. }) => {
            module.producer(x).is_some_and(|node| matches!(node.op, Op::Round { block: Some(_) }))
        }
        (op, _) => *op == Op::Gather,
    };
    !uses.is_exposed(weight) && uses.readers(weight).iter().all(can_take)
}

/// A column, with each row's number repeated across the row.
struct Repeated(Constant);

impl fmt::Display for Repeated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("repeated")
    }
}

impl Derivation for Repeated {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let column = self.0.rows(rows)?.to_vec()?;
        out.chunks_mut(out.len() / column.len()).zip(column).for_each(|(row, number)| row.fill(number));
        Ok(())
    }
}

impl GraphWriter<'_> {
    pub(super) fn coded_linear(&mut self, x: Value, weight: &Coded, bias: Option<Value>) -> Result<String> {
        let product = match self.module.producer(x) {
            _ if weight.codes.dtype() == DType::I4 => {
                let Coded { codes, scales, .. } = weight;
                let (rows, parameters) =
                    (self.name_of(x)?, [self.initializer(&scales.reshape(&[scales.element_count()])?)?]);
                self.block_product(rows, codes, &parameters, codes.row_len() / scales.row_len(), None)?
            }
            Some(&Node { op: Op::Round { block }, .. }) if weight.scales.row_len() == 1 => match block {
                Some(block) => self.rounded_block_product(x, weight, block)?,
                None => self.rounded_row_product(x, weight)?,
            },
            _ => return Err(cannot_express("ONNX", "signed 8-bit weights but by row, on a rounded input")),
        };
        Ok(self.names_of(bias.as_slice())?.into_iter().fold(product, |sum, bias| self.node("Add", &[sum, bias], [])))
    }

    /// `parameters` are each block's scale and perhaps its zero point.
    fn block_product(
        &mut self,
        x: String,
        codes: &Constant,
        parameters: &[String],
        block: usize,
        accuracy: Option<usize>,
    ) -> Result<String> {
        let (outputs, width, bits) = (codes.row_count(), codes.row_len(), codes.dtype().bits());
        let stored = self.unsigned_initializer(codes, &[outputs, width / block, block * bits / 8]);
        let mut sizes = vec![int("K", width), int("N", outputs), int("bits", bits), int("block_size", block)];
        sizes.extend(accuracy.map(|level| int("accuracy_level", level)));
        Ok(self.microsoft("MatMulNBits", &[&[x, stored], parameters].concat(), sizes))
    }

    /// The op wants a scale for each block of the weight too. It runs in f32: in f16, x86 gives zeros for 8 bits.
    fn rounded_block_product(&mut self, x: Value, weight: &Coded, block: usize) -> Result<String> {
        let Coded { codes, scales, zero_points } = weight;
        let (shape, rows) = ([codes.row_count(), codes.row_len() / block], self.name_of(x)?);
        let for_each_block = |(column, dtype): (&Constant, DType)| {
            let repeated = column.derive(dtype, &shape, Repeated(column.clone()));
            self.initializer(&repeated.reshape(&[repeated.element_count()])?)
        };
        let columns = [(scales, DType::F32)].into_iter().chain(zero_points.iter().map(|column| (column, DType::U8)));
        let parameters = columns.map(for_each_block).collect::<Result<Vec<_>>>()?;
        let rows = self.cast(rows, scales.dtype(), DType::F32)?;
        let product = self.block_product(rows, codes, &parameters, block, Some(INTEGER_ARITHMETIC))?;
        self.cast(product, DType::F32, scales.dtype())
    }

    /// The fast kernels take unsigned rows and signed weights.
    fn rounded_row_product(&mut self, x: Value, Coded { codes, scales, .. }: &Coded) -> Result<String> {
        let [levels, steps] = self.round_rows(x)?;
        let stored = self.initializer(codes)?;
        let inputs = [
            levels,
            self.node("Transpose", &[stored], []),
            self.initializer(&Constant::scalar(1.0, DType::F32))?,
            self.initializer(&scales.reshape(&[codes.row_count()])?.cast(DType::F32))?,
            self.initializer(&Constant::scalar(MIDDLE, DType::U8))?,
            // Optional, but without it a session with `x64quantprecision` aborts.
            self.initializer(&Constant::scalar(0.0, DType::I8))?,
        ];
        let product = self.microsoft("MatMulIntegerToFloat", &inputs, []);
        let product = self.node("Mul", &[product, steps], []);
        self.cast(product, DType::F32, scales.dtype())
    }

    /// The codes of each row, and the step between them. The runtime's own op has one step for a whole tensor.
    fn round_rows(&mut self, x: Value) -> Result<[String; 2]> {
        if let Some(rounded) = self.rounded.get(&x) {
            return Ok(rounded.clone());
        }
        let (declared, rows) = (self.module.type_of(x), self.name_of(x)?);
        let rows = self.cast(rows, declared.dtype, DType::F32)?;
        let [least, share] = [1e-30, 1.0 / 127.0].map(|number| Constant::scalar(number, DType::F32));
        let magnitudes = self.node("Abs", std::slice::from_ref(&rows), []);
        let peaks =
            [self.node("ReduceMax", &[magnitudes], [ints("axes", &[declared.rank() - 1])]), self.initializer(&least)?];
        let peaks = [self.node("Max", &peaks, []), self.initializer(&share)?];
        let steps = self.node("Mul", &peaks, []);
        let inputs = [
            self.node("Div", &[rows, steps.clone()], []),
            self.initializer(&Constant::scalar(1.0, DType::F32))?,
            self.initializer(&Constant::scalar(MIDDLE, DType::U8))?,
        ];
        let rounded = [self.node("QuantizeLinear", &inputs, []), steps];
        Ok(self.rounded.entry(x).or_insert(rounded).clone())
    }

    /// Decodes only the rows that are looked up, from the same bytes as any product with the table reads.
    pub(super) fn coded_rows(
        &mut self,
        table: Value,
        Coded { codes, scales, zero_points }: &Coded,
        indices: Value,
    ) -> Result<String> {
        if codes.dtype() == DType::I4 {
            return self.packed_rows(codes, scales, indices);
        }
        if scales.row_len() != 1 {
            return Err(cannot_express("ONNX", "an 8-bit table in groups"));
        }
        let rounds_whole_rows = |node: &Node| {
            matches!(node.call(), Call::Linear { x, weight, .. }
                if weight == table && self.module.producer(x).is_some_and(|node| node.op == Op::Round { block: None }))
        };
        let is_signed = self.module.nodes().iter().any(rounds_whole_rows);
        let (indices, dtype) = (self.name_of(indices)?, scales.dtype());
        let stored = if is_signed { self.initializer(codes)? } else { self.unsigned_initializer(codes, codes.shape()) };
        let [rows, scales] =
            [stored, self.initializer(scales)?].map(|table| self.node("Gather", &[table, indices.clone()], []));
        let mut levels = self.cast(rows, DType::U8, dtype)?;
        if !is_signed {
            let zeros = match zero_points {
                Some(column) => {
                    let inputs = [self.initializer(&column.reshape(&[codes.row_count(), 1])?)?, indices];
                    let rows = self.node("Gather", &inputs, []);
                    self.cast(rows, DType::U8, dtype)?
                }
                None => self.initializer(&Constant::scalar(MIDDLE, dtype))?,
            };
            levels = self.node("Sub", &[levels, zeros], []);
        }
        Ok(self.node("Mul", &[levels, scales], []))
    }

    /// The same for two codes in a byte. They are parted in floats, which every runtime has the ops for.
    fn packed_rows(&mut self, codes: &Constant, scales: &Constant, indices: Value) -> Result<String> {
        let (count, groups, dtype) = (codes.row_count(), scales.row_len(), scales.dtype());
        let shape = [vec![0.0; self.module.type_of(indices).rank()], vec![codes.row_len() as f32]].concat();
        let tables = [
            self.unsigned_initializer(codes, &[count, groups, codes.row_len() / groups / 2, 1]),
            self.initializer(&scales.reshape(&[count, groups, 1, 1])?)?,
        ];
        let indices = self.name_of(indices)?;
        let [bytes, scales] = tables.map(|table| self.node("Gather", &[table, indices.clone()], []));
        let bytes = self.cast(bytes, DType::U8, dtype)?;
        let mut apply = |kind, x: &String, numbers: &[f32]| -> Result<String> {
            let numbers = self.initializer(&Constant::literal(dtype, &[numbers.len()], numbers.to_vec())?)?;
            Ok(self.node(kind, &[x.clone(), numbers], []))
        };
        // Each byte becomes its low and its high code: `byte · [1, 0] + high · [-16, 1]`.
        let (low, sixteenths) = (apply("Mul", &bytes, &[1.0, 0.0])?, apply("Mul", &bytes, &[1.0 / 16.0])?);
        let low = apply("Sub", &low, &[8.0])?;
        let high =
            [self.node("Floor", &[sixteenths], []), self.initializer(&Constant::literal(dtype, &[2], [-16.0, 1.0])?)?];
        let high = self.node("Mul", &high, []);
        let levels = self.node("Add", &[low, high], []);
        let rows = [
            self.node("Mul", &[levels, scales], []),
            self.initializer(&Constant::literal(DType::I64, &[shape.len()], shape)?)?,
        ];
        Ok(self.node("Reshape", &rows, []))
    }

    /// Before opset 19, `DequantizeLinear` gives f32 only.
    pub(super) fn dequantize(&mut self, codes: Value, scales: Value, zero_points: Value) -> Result<String> {
        let scales = self.module.as_constant(scales).expect("the verifier admits only constants");
        let inputs = [self.name_of(codes)?, self.initializer(&scales.cast(DType::F32))?, self.name_of(zero_points)?];
        let weights = self.node("DequantizeLinear", &inputs, [int("axis", 0)]);
        self.cast(weights, DType::F32, scales.dtype())
    }
}
