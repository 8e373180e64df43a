//! Runs a [`Module`] on the CPU. It is the reference for what each op means, and what shows that a pass keeps a function.

mod elementwise;
mod gemm;
mod movement;
mod neural;
mod ops;
mod tensor;

use std::collections::{HashMap, HashSet};

use wgc_ir::{DType, Dim, Error, Module, Node, Op, Result, Value};

pub use tensor::Tensor;

/// Runs one module, any number of times. Its caches carry over from run to run.
pub struct Interpreter<'m> {
    module: &'m Module,
    rounds: bool,
    /// The weights worth keeping between runs: those that the rest of the module reads directly.
    resident: HashSet<Value>,
    /// Results that are computed only once: resident weights, and caches without a length.
    settled: HashMap<Value, Tensor>,
    /// The rows that each cache with a length holds.
    tables: HashMap<Value, Tensor>,
}

impl<'m> Interpreter<'m> {
    /// Computes in f32 throughout, and holds each weight only while it is in use.
    pub fn new(module: &'m Module) -> Self {
        Self { module, rounds: false, resident: HashSet::new(), settled: HashMap::new(), tables: HashMap::new() }
    }

    /// Rounds each result to its declared type, so that the error and the overflows of f16 show.
    pub fn rounding(self) -> Self {
        Self { rounds: true, ..self }
    }

    /// Keeps the weights in memory, for a module that is run many times.
    pub fn keeping_weights(mut self) -> Self {
        let mut weights = HashSet::new();
        for node in self.module.nodes() {
            let depends_on_run = matches!(node.op, Op::Range { .. } | Op::Cache(_));
            if !depends_on_run && node.operands.iter().all(|operand| weights.contains(operand)) {
                weights.extend(node.results.iter().copied());
            } else {
                self.resident.extend(node.operands.iter().filter(|operand| weights.contains(operand)));
            }
        }
        self
    }

    /// Empties the caches that have a length, to start another sequence.
    pub fn rewind(&mut self) {
        self.tables.clear();
    }

    /// Takes the inputs and returns the outputs, both in the module's order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, |_, _| {})
    }

    /// Like [`run`](Self::run), and shows `observe` the results of each node that is computed, before they are rounded.
    pub fn run_observed(
        &mut self,
        inputs: &[Tensor],
        mut observe: impl FnMut(&Node, &[Tensor]),
    ) -> Result<Vec<Tensor>> {
        let module = self.module;
        let symbols = self.bind_symbols(inputs)?;
        let mut values = self.settled.clone();
        for (port, input) in module.inputs().iter().zip(inputs) {
            values.insert(port.value, self.rounded(port.value, input.clone()));
        }

        let is_settled = |node: &Node| node.results.iter().all(|result| self.settled.contains_key(result));
        let needed = module.nodes().iter().zip(module.needed_nodes(is_settled));
        let steps: Vec<&Node> =
            needed.filter(|(node, needed)| *needed && !is_settled(node)).map(|pair| pair.0).collect();
        let mut reads_left: HashMap<Value, usize> = HashMap::new();
        let outputs = module.outputs().iter().map(|port| &port.value);
        steps
            .iter()
            .flat_map(|node| &node.operands)
            .chain(outputs)
            .for_each(|v| *reads_left.entry(*v).or_default() += 1);
        // The last reader owns a tensor, so it can work in place and memory is freed as early as it can be.
        let mut take = |values: &mut HashMap<Value, Tensor>, value: Value| {
            let left = reads_left.entry(value).and_modify(|left| *left -= 1).or_default();
            let tensor = if *left == 0 { values.remove(&value) } else { values.get(&value).cloned() };
            tensor.expect("a module defines each value before it is read")
        };

        for node in steps {
            let operands = node.operands.iter().map(|&operand| take(&mut values, operand)).collect();
            let results = self.compute(node, operands, &symbols)?;
            observe(node, &results);
            for (&value, result) in node.results.iter().zip(results) {
                let result = if ops::is_exact(&node.op) { result } else { self.rounded(value, result) };
                match &node.op {
                    Op::Cache(cache) if cache.length.is_some() => self.tables.insert(value, result.clone()),
                    Op::Cache(_) => self.settled.insert(value, result.clone()),
                    _ if self.resident.contains(&value) => self.settled.insert(value, result.clone()),
                    _ => None,
                };
                values.insert(value, result);
            }
        }
        Ok(module.outputs().iter().map(|port| take(&mut values, port.value)).collect())
    }

    fn compute(&mut self, node: &Node, operands: Vec<Tensor>, symbols: &Symbols) -> Result<Vec<Tensor>> {
        let shape = symbols.shape(&self.module.type_of(node.results[0]).shape);
        let results = match (&node.op, &operands[..]) {
            (Op::Range { start, .. }, _) => {
                let indices = (symbols.length(start)..).take(shape[0]).map(|index| index as f32).collect();
                Ok(vec![Tensor::from_parts(shape, indices)])
            }
            (Op::Cache(_), [rows, positions]) => {
                let earlier = self.tables.remove(&node.results[0]);
                movement::write_rows(earlier.as_ref(), rows, positions, shape).map(|table| vec![table])
            }
            (op, _) => ops::compute(op, operands, shape),
        };
        results.map_err(|error| match error {
            Error::Malformed(reason) => Error::Malformed(format!("in scope {:?}, {}: {reason}", node.scope, node.op)),
            other => other,
        })
    }

    fn rounded(&self, value: Value, mut tensor: Tensor) -> Tensor {
        if self.rounds && self.module.type_of(value).dtype == DType::F16 {
            tensor.update_blocks(1, wgc_ir::round_to_f16);
        }
        tensor
    }

    fn bind_symbols(&self, inputs: &[Tensor]) -> Result<Symbols<'m>> {
        let (module, mut symbols) = (self.module, Symbols::default());
        if inputs.len() != module.inputs().len() {
            return Err(Error::Malformed(format!("{} takes {} inputs", module.name(), module.inputs().len())));
        }
        let declared =
            || module.inputs().iter().zip(inputs).map(|(port, input)| (port, module.type_of(port.value), input));
        for (dim, &length) in declared().flat_map(|(_, declared, input)| declared.shape.iter().zip(input.shape())) {
            symbols.0.extend(dim.as_symbol().map(|name| (name, length)));
        }
        for node in module.nodes() {
            if let Op::Cache(cache) = &node.op
                && let Some(past) = cache.past(&module.type_of(node.operands[0]).shape[1])
            {
                symbols.0.entry(past).or_insert(self.tables.get(&node.results[0]).map_or(0, |table| table.shape()[1]));
            }
        }
        match declared().find(|(_, declared, input)| symbols.shape(&declared.shape) != input.shape()) {
            Some((port, declared, input)) => {
                Err(Error::Malformed(format!("input {} is {declared}, but was given {:?}", port.name, input.shape())))
            }
            None => Ok(symbols),
        }
    }
}

/// The length that each symbol has in one run.
#[derive(Default)]
struct Symbols<'m>(HashMap<&'m str, usize>);

impl Symbols<'_> {
    fn length(&self, dim: &Dim) -> usize {
        dim.offset() + dim.symbols().filter_map(|name| self.0.get(name)).sum::<usize>()
    }

    fn shape(&self, dims: &[Dim]) -> Vec<usize> {
        dims.iter().map(|dim| self.length(dim)).collect()
    }
}
