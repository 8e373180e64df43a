use std::ops::Deref;
use std::sync::Arc;

use crate::error::ensure;
use crate::infer::infer;
use crate::types::List;
use crate::{
    Binary, Constant, DType, Dim, Error, Layout, Module, Node, Op, Port, Reduction, Result, Role, Tap, TensorType,
    Value, shape,
};

/// The only way to make a [`Module`]. It infers the type of every value, and refuses operands that do not fit.
///
/// It dereferences to the module built so far.
///
/// ```
/// # use wgc_ir::{Builder, DType, Op, TensorType};
/// let mut builder = Builder::new("activation");
/// let x = builder.input("x", TensorType::new(DType::F32, [1, 8]));
/// let y = builder.apply(Op::Gelu, &[x])?;
/// builder.output("y", y);
/// assert_eq!(builder.finish()?.type_of(y).to_string(), "f32[1,8]");
/// # Ok::<(), wgc_ir::Error>(())
/// ```
pub struct Builder {
    pub(crate) module: Module,
    pub(crate) scope: Arc<str>,
    pub(crate) role: Option<Role>,
}

impl Builder {
    /// Starts an empty module.
    pub fn new(name: &str) -> Self {
        Self { module: Module { name: name.into(), ..Module::default() }, scope: "".into(), role: None }
    }

    /// Sets the scope of the nodes that follow.
    pub fn set_scope(&mut self, scope: &str) {
        if *self.scope != *scope {
            (self.scope, self.role) = (scope.into(), None);
        }
    }

    /// Says what the matrix of the present scope does.
    pub fn set_role(&mut self, role: Role) {
        self.role = Some(role);
    }

    /// Declares the next input.
    pub fn input(&mut self, name: &str, tensor_type: TensorType) -> Value {
        let value = self.define(tensor_type, None);
        self.module.inputs.push(Port { name: name.into(), value });
        value
    }

    /// Declares the next output.
    pub fn output(&mut self, name: &str, value: Value) {
        self.module.outputs.push(Port { name: name.into(), value });
    }

    /// Marks a value as the output of a layer.
    pub fn tap(&mut self, name: &str, value: Value, layout: Layout) {
        self.module.taps.push(Tap { name: name.into(), value, layout });
    }

    /// Adds a node and returns all of its results.
    pub fn apply_all(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        ensure!(operands.iter().all(|value| value.index() < self.types.len()), "{op} reads another module's value");
        let operand_types: Vec<_> = operands.iter().map(|&value| self.type_of(value)).collect();
        let types = infer(&op, &operand_types).map_err(|reason| {
            Error::Malformed(format!("in scope {:?}, {op} of {}: {reason}", self.scope, List(&operand_types)))
        })?;
        ensure!(!types.is_empty(), "{op} has no result");
        Ok(self.push(op, operands, types))
    }

    /// Adds a node and returns its first result, which for most ops is the only one.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.apply_all(op, operands)?[0])
    }

    /// Adds a constant.
    pub fn constant(&mut self, constant: Constant) -> Value {
        let types = vec![constant.tensor_type()];
        self.push(Op::Constant(constant), &[], types)[0]
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&mut self, number: f32, dtype: DType) -> Value {
        self.constant(Constant::scalar(number, dtype))
    }

    /// Applies [`Op::Binary`].
    pub fn binary(&mut self, kind: Binary, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Binary(kind), &[a, b])
    }

    /// Applies [`Op::Binary`] with a number of `a`'s element type on the right.
    pub fn binary_scalar(&mut self, kind: Binary, a: Value, number: f32) -> Result<Value> {
        let b = self.scalar(number, self.type_of(a).dtype);
        self.binary(kind, a, b)
    }

    /// Applies [`Op::Cast`], unless `x` has that type already.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.type_of(x).dtype == dtype { Ok(x) } else { self.apply(Op::Cast(dtype), &[x]) }
    }

    /// Applies [`Op::Reshape`], unless `x` has that shape already.
    pub fn reshape(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        if self.type_of(x).shape == shape { Ok(x) } else { self.apply(Op::Reshape(shape), &[x]) }
    }

    /// Applies [`Op::Transpose`].
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.apply(Op::Transpose(order.to_vec()), &[x])
    }

    /// The largest element along some axes, which keep length 1.
    pub fn max_over(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        axes.iter().try_fold(x, |x, &axis| self.apply(Op::Reduce { kind: Reduction::Max, axis }, &[x]))
    }

    /// Cuts an axis into pieces of length `size`, of which the last may be shorter.
    pub fn chunks(&mut self, x: Value, axis: usize, size: usize) -> Result<Vec<Value>> {
        match self.type_of(x).shape.get(axis).and_then(Dim::fixed) {
            Some(length) if length <= size => Ok(vec![x]),
            Some(length) if size > 0 => {
                let sizes = (0..length).step_by(size).map(|start| size.min(length - start)).collect();
                self.apply_all(Op::Split { axis, sizes }, &[x])
            }
            _ => Err(Error::Malformed(format!("axis {axis} of {} cannot be cut by {size}", self.type_of(x)))),
        }
    }

    /// Applies [`Op::Concat`], unless there is only one piece.
    pub fn concat(&mut self, pieces: &[Value], axis: usize) -> Result<Value> {
        if let [only] = pieces { Ok(*only) } else { self.apply(Op::Concat { axis }, pieces) }
    }

    /// The shape of a value whose rank must be `RANK`.
    pub fn dims<const RANK: usize>(&self, x: Value) -> Result<[Dim; RANK]> {
        let found = self.type_of(x);
        found.shape.clone().try_into().map_err(|_| Error::Malformed(format!("{found} is not of rank {RANK}")))
    }

    /// Turns `[B, S, D]` into `[B, D, 1, S]`.
    pub fn to_channels_first(&mut self, x: Value) -> Result<Value> {
        let [batch, length, width] = self.dims(x)?;
        let swapped = self.transpose(x, &[0, 2, 1])?;
        self.reshape(swapped, shape![batch, width, 1, length])
    }

    /// Turns `[B, D, 1, S]` into `[B, S, D]`.
    pub fn to_rows(&mut self, x: Value) -> Result<Value> {
        let [batch, width, _, length] = self.dims(x)?;
        let flat = self.reshape(x, shape![batch, width, length])?;
        self.transpose(flat, &[0, 2, 1])
    }

    /// Turns `[B, S, D]` into `[B, heads, S, D / heads]`.
    pub fn split_heads(&mut self, x: Value, heads: usize) -> Result<Value> {
        let [batch, length, width] = self.dims(x)?;
        let size = width.offset().checked_div(heads).unwrap_or(0);
        let split = self.reshape(x, shape![batch, length, heads, size])?;
        self.transpose(split, &[0, 2, 1, 3])
    }

    /// Turns `[B, H, S, E]` into `[B, S, H * E]`.
    pub fn merge_heads(&mut self, x: Value) -> Result<Value> {
        let [batch, heads, length, size] = self.dims(x)?;
        let swapped = self.transpose(x, &[0, 2, 1, 3])?;
        self.reshape(swapped, shape![batch, length, heads.offset() * size.offset()])
    }

    /// Drops the nodes that no output needs, verifies the module and returns it.
    pub fn finish(self) -> Result<Module> {
        let mut module = self.module;
        module.verify_ports()?;
        module.prune();
        module.verify()?;
        Ok(module)
    }

    fn push(&mut self, op: Op, operands: &[Value], types: Vec<TensorType>) -> Vec<Value> {
        let index = Some(self.module.nodes.len());
        let results: Vec<_> = types.into_iter().map(|tensor_type| self.define(tensor_type, index)).collect();
        let (scope, role) = (self.scope.clone(), self.role);
        self.module.nodes.push(Node { op, operands: operands.to_vec(), results: results.clone(), scope, role });
        results
    }

    fn define(&mut self, tensor_type: TensorType, producer: Option<usize>) -> Value {
        self.module.types.push(tensor_type);
        self.module.producers.push(producer);
        Value(self.module.types.len() as u32 - 1)
    }
}

impl Deref for Builder {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.module
    }
}
