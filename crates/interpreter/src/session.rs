use std::sync::Arc;

use wgc_ir::{Op, Result, Value};

use crate::schedule::{Observer, Values, rounded};
use crate::symbols::Symbols;
use crate::{Program, Tensor};

/// One sequence of runs of a [`Program`]. A clone goes on from the same point, and copies no tensor.
#[derive(Clone)]
pub struct Session {
    program: Arc<Program>,
    /// The steady inputs as they were given, and what follows from them.
    steady: Option<Arc<(Vec<Tensor>, Values)>>,
    /// The rows that each cache with a length holds.
    tables: Vec<(Value, Tensor)>,
}

impl Session {
    /// A session with empty caches.
    pub fn new(program: Arc<Program>) -> Self {
        Self { program, steady: None, tables: Vec::new() }
    }

    /// Empties the caches that have a length, to start another sequence.
    pub fn rewind(&mut self) {
        self.tables.clear();
    }

    /// Takes the inputs and returns the outputs, both in the module's order. New steady inputs start a new sequence.
    ///
    /// `observe` sees the results of each node that is computed, before they are rounded.
    pub fn run(&mut self, inputs: Vec<Tensor>, observe: &mut Observer) -> Result<Vec<Tensor>> {
        let program = self.program.clone();
        let Program { module, rounds, weights, .. } = &*program;
        let mut symbols = Symbols::of_inputs(module, &inputs)?;
        let given = inputs.iter().zip(&program.is_steady).filter(|(_, is_steady)| **is_steady);
        let given: Vec<Tensor> = given.map(|(input, _)| input.clone()).collect();
        let is_current =
            |held: &Arc<(Vec<Tensor>, Values)>| held.0.iter().zip(&given).all(|(old, new)| old.is_same(new));
        let held = self.steady.clone().filter(is_current);
        if held.is_none() {
            self.rewind();
        }
        for node in module.nodes() {
            if let Some(past) = module.past_of(node) {
                let table = self.tables.iter().find(|(cache, _)| *cache == node.result());
                symbols.define(past, table.map_or(0, |(_, table)| table.shape()[1]));
            }
        }
        symbols.check_inputs(module, &inputs)?;

        let (mut settled, mut values) = (Values::new(module), Values::new(module));
        for ((port, input), &is_steady) in module.inputs().iter().zip(inputs).zip(&program.is_steady) {
            if !is_steady || held.is_none() {
                let input = if *rounds { rounded(module, port.value, input) } else { input };
                if is_steady { &mut settled } else { &mut values }.set(port.value, input);
            }
        }
        let held = match held {
            Some(held) => held,
            None => {
                program.on_new_steady_inputs.run(module, *rounds, &mut symbols, [weights; 2], &mut settled, observe)?;
                self.steady.insert(Arc::new((given, settled))).clone()
            }
        };

        for node in module.nodes() {
            if let (Op::Nonzero { count }, Some(indices)) = (&node.op, held.1.get(node.result())) {
                count.symbols().for_each(|name| symbols.define(name, indices.values().len()));
            }
        }
        self.tables.drain(..).for_each(|(cache, table)| values.set(cache, table));
        program.each_run.run(
            module,
            *rounds,
            &mut symbols,
            [weights, &held.1],
            &mut values,
            &mut |node, results| {
                if matches!(&node.op, Op::Cache(cache) if cache.length.is_some()) {
                    self.tables.push((node.result(), results[0].clone()));
                }
                observe(node, results);
            },
        )?;
        let output = |value| [&values, &held.1, weights].into_iter().find_map(|each| each.get(value)).cloned();
        Ok(module.outputs().iter().filter_map(|port| output(port.value)).collect())
    }
}
