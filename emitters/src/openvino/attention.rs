//! Attention and caches in OpenVINO's idiom.
//!
//! The CPU plug-in fuses these chains into an in-place cache, and the NPU's rewrites them by pattern, so their exact
//! form matters: each comment below names a rule that one of them has.

use wgc_ir::{Attention, Cache, DType, Dim, Mask, Result, TensorType, Value, shape};

use super::net::{Attributes, Out, PortType};
use super::translator::Translator;

/// The most negative f16, which is what plug-ins expect in a mask.
const HIDDEN: f32 = -65504.0;

impl Translator<'_> {
    pub(super) fn cache(&mut self, cache: &Cache, rows: Value, result: Value) -> Result<()> {
        // What fills a state becomes a model of its own, in which a shared constant is a mere input, and slow.
        self.net.forget_constants();
        let (fresh, rows) = (self.split_heads(rows, cache.heads)?, self.module.type_of(rows));
        self.net.forget_constants();
        let mut port = self.net.type_of(fresh);
        port.dims[2] = None;
        // The layer must be the first number in the id, and a growing cache must say `decoder`.
        let side = if cache.length.is_some() { "decoder" } else { "encoder" };
        let id = format!("past_key_values.{0}.{side}.{1}present.{0}.{side}.{1}", cache.layer, cache.part);
        let (element_type, shape) = (port.element_type(), port.shape());
        let variable: Attributes =
            &[("variable_id", &id), ("variable_type", &element_type), ("variable_shape", &shape)];

        let table = match cache.past(&rows.shape[1]) {
            // The initial value is computed once after each reset of the state.
            None => self.net.add("ReadValue", variable, &[fresh], port.clone()),
            Some(past) => {
                let empty = shape![&rows.shape[0], cache.heads, 0, rows.shape[2].offset() / cache.heads];
                let inputs = [self.scalar(0.0, rows.dtype), self.lengths(&empty)?];
                let initial =
                    self.net.add("Broadcast", &[("mode", &"numpy")], &inputs, PortType::new(rows.dtype, &empty));
                let stored = self.net.add("ReadValue", variable, &[initial], port.clone());
                let beams = *self
                    .attention
                    .beam_indices
                    .get_or_insert_with(|| self.net.parameter("beam_idx", PortType::dynamic(Some(DType::I32), 1)));
                let earlier = self.net.gather(stored, beams, port.clone());
                // The past's length must come from a gathered cache: the concatenation may have only two readers.
                if !self.symbols.contains_key(past) {
                    let axis = self.net.index(2);
                    self.symbols.insert(past.into(), self.net.axis_length(earlier, axis));
                }
                self.net.add("Concat", &[("axis", &2)], &[earlier, fresh], port.clone())
            }
        };
        self.net.add("Assign", &variable[..1], &[table], port);
        self.attention.caches.insert(result, table);
        Ok(())
    }

    pub(super) fn attend(
        &mut self,
        how: &Attention,
        [rows, key, value]: [Value; 3],
        mask: Option<Value>,
    ) -> Result<Vec<Out>> {
        let (dtype, keys) = (self.module.type_of(rows).dtype, &self.module.type_of(key).shape[1]);
        let mut query = self.split_heads(rows, how.heads)?;
        // Left to the op, the scale makes the CPU plug-in copy all the keys for every token.
        if how.scale != 1.0 {
            let scale = self.scalar(how.scale, dtype);
            query = self.net.elementwise("Multiply", &[query, scale], self.net.type_of(query));
        }
        let (key, value) = (self.split_heads(key, how.heads)?, self.split_heads(value, how.heads)?);
        let mask = match (how.mask, mask) {
            (Mask::Causal, Some(positions)) => self.causal_mask(positions, keys, dtype)?,
            (_, Some(mask)) => self.additive_mask(mask, how.heads)?,
            // Word timing reads the scores where the mask is added, so there is always one.
            (_, None) => self.scalar(0.0, dtype),
        };
        if !how.probabilities.is_empty() {
            return self.attend_in_steps(how, rows, keys, [query, key, value, mask]);
        }
        let inputs = [query, key, value, mask, self.scalar(1.0, dtype)];
        let attended =
            self.net.add("ScaledDotProductAttention", &[("causal", &false)], &inputs, self.net.type_of(query));
        Ok(vec![self.merge_heads(attended, rows)?])
    }

    /// The fused op gives no probabilities. Unlike the IR's own expansion, this reads a cache as it is stored.
    fn attend_in_steps(
        &mut self,
        how: &Attention,
        rows: Value,
        keys: &Dim,
        [query, key, value, mask]: [Out; 4],
    ) -> Result<Vec<Out>> {
        let TensorType { dtype, shape, .. } = self.module.type_of(rows);
        let (all, one) = (shape![&shape[0], how.heads, &shape[1], keys], shape![&shape[0], &shape[1], keys]);
        let (all, one) = (PortType::new(*dtype, &all), PortType::new(*dtype, &one));
        let scores = self.net.multiply_transposed(query, key, all.clone());
        let scores = self.net.elementwise("Add", &[scores, mask], all.clone());
        let probabilities = self.net.add("SoftMax", &[("axis", &3)], &[scores], all);
        let plain: Attributes = &[("transpose_a", &false), ("transpose_b", &false)];
        let attended = self.net.add("MatMul", plain, &[probabilities, value], self.net.type_of(query));
        let mut results = vec![self.merge_heads(attended, rows)?];
        for &head in &how.probabilities {
            let inputs = [probabilities, self.net.index(head), self.net.index(1)];
            results.push(self.net.add("Gather", &[("batch_dims", &0)], &inputs, one.clone()));
        }
        Ok(results)
    }

    /// In bf16, the CPU plug-in misreads a constant mask that is one row. A row for each head is read rightly.
    fn additive_mask(&mut self, mask: Value, heads: usize) -> Result<Out> {
        let (declared, row) = (self.module.type_of(mask), self.out(mask)?);
        let Some(&[1, keys]) = declared.fixed_shape().as_deref() else { return Ok(row) };
        let inputs = [row, self.net.indices([1, heads as i64, 1, keys as i64])];
        let port = PortType::new(declared.dtype, &shape![1, heads, 1, keys]);
        Ok(self.net.add("Broadcast", &[("mode", &"numpy")], &inputs, port))
    }

    /// The NPU matches a `Select` on a `Range` under three separate `Unsqueeze`s.
    fn causal_mask(&mut self, positions: Value, keys: &Dim, dtype: DType) -> Result<Out> {
        if let Some(&mask) = self.attention.causal_masks.get(&(positions, keys.clone())) {
            return Ok(mask);
        }
        let declared = self.module.type_of(positions);
        let (start, end) = (self.net.index(0), self.length(keys)?);
        let slots = self.net.range(start, end, PortType::new(declared.dtype, &shape![keys]));
        let slots = [0, 1, 2].into_iter().fold(slots, |x, axis| self.unsqueeze(x, axis));
        let column = self.out(positions)?;
        let column = [0, 1, 3].into_iter().fold(column, |x, axis| self.unsqueeze(x, axis));
        let shape = shape![1, 1, &declared.shape[0], keys];
        let is_visible = self.net.elementwise("LessEqual", &[slots, column], PortType::new(DType::Bool, &shape));
        let inputs = [is_visible, self.scalar(0.0, dtype), self.scalar(HIDDEN, dtype)];
        let mask = self.net.elementwise("Select", &inputs, PortType::new(dtype, &shape));
        // Changes nothing. Before GenAI 2026.3, the NPU knows self-attention only by a mask that comes from a `Slice`.
        let [start, stop, step, axes] = [0, 1, 1, 0].map(|index| self.net.indices([index]));
        let mask = self.net.add("Slice", &[], &[mask, start, stop, step, axes], self.net.type_of(mask));
        self.attention.causal_masks.insert((positions, keys.clone()), mask);
        Ok(mask)
    }

    fn split_heads(&mut self, value: Value, heads: usize) -> Result<Out> {
        if let Some(&table) = self.attention.caches.get(&value) {
            return Ok(table);
        }
        let (rows, x) = (&self.module.type_of(value).shape, self.out(value)?);
        let split = self.reshape(x, rows, &shape![&rows[0], &rows[1], heads, rows[2].offset() / heads])?;
        Ok(self.transpose(split, &[0, 2, 1, 3]))
    }
}
