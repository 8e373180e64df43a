use wgc_ir::{Module, Node, Op, Result, Value};

use crate::narrow;
use crate::schedule::{Schedule, Values};
use crate::symbols::Symbols;

/// How a [`Program`] computes.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether each result is rounded to its declared type.
    pub rounds: bool,
    /// Whether weights are read once and kept. Otherwise each is held only while it is in use.
    pub keeps_weights: bool,
    /// Inputs that stay the same for many runs. What follows from them alone is computed only when they change.
    pub steady_inputs: Vec<Value>,
}

/// How often a value has to be computed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Variability {
    Weight,
    Steady,
    EachRun,
}

/// A module that is ready to run. It never changes, so all [`Session`](crate::Session)s and threads share its weights.
pub struct Program {
    pub(crate) module: Module,
    pub(crate) rounds: bool,
    pub(crate) weights: Values,
    /// For each input, whether it is steady.
    pub(crate) is_steady: Vec<bool>,
    /// What runs when the steady inputs change.
    pub(crate) on_new_steady_inputs: Schedule,
    pub(crate) each_run: Schedule,
}

impl Program {
    /// Plans the runs, and reads the weights if they are to be kept.
    pub fn new(module: Module, options: &Options) -> Result<Self> {
        let variabilities = variabilities(&module, &options.steady_inputs);
        let variability = |value: Value| variabilities[value.index()];
        let outputs: Vec<Value> = module.outputs().iter().map(|port| port.value).collect();
        // The values of one variability that are read more often than they are computed.
        let handed_on = |from: Variability| {
            let readers = module.nodes().iter().filter(|node| variability(node.result()) > from);
            let read = readers.flat_map(|node| &node.operands).chain(&outputs).copied();
            // Each run needs the lengths that these define.
            let counted = module.nodes().iter().filter(|node| matches!(node.op, Op::Nonzero { .. })).map(Node::result);
            read.chain(counted).filter(|&value| variability(value) == from).collect::<Vec<_>>()
        };
        let is_kept = |value| options.keeps_weights && variability(value) == Variability::Weight;

        let mut weights = Values::new(&module);
        if options.keeps_weights {
            let schedule = Schedule::new(&module, &handed_on(Variability::Weight), |_| false);
            let (nothing, mut symbols) = (Values::new(&module), Symbols::default());
            schedule.run(&module, options.rounds, &mut symbols, [&nothing; 2], &mut weights, &mut |_, _| {})?;
            let uses = module.uses();
            let is_only_a_matrix = |&value: &Value| {
                let reads_matrix = |node: &&Node| {
                    variability(node.result()) == Variability::Weight || narrow::matrix_of(node) == Some(value)
                };
                !outputs.contains(&value) && uses.readers(value).iter().all(reads_matrix)
            };
            handed_on(Variability::Weight)
                .into_iter()
                .filter(is_only_a_matrix)
                .for_each(|matrix| weights.narrow(matrix));
        }
        Ok(Self {
            rounds: options.rounds,
            weights,
            is_steady: module.inputs().iter().map(|port| variability(port.value) == Variability::Steady).collect(),
            on_new_steady_inputs: Schedule::new(&module, &handed_on(Variability::Steady), is_kept),
            each_run: Schedule::new(&module, &outputs, |value| {
                is_kept(value) || variability(value) == Variability::Steady
            }),
            module,
        })
    }

    /// What it runs.
    pub fn module(&self) -> &Module {
        &self.module
    }
}

/// An input that fills a cache without a length is steady too.
fn variabilities(module: &Module, steady_inputs: &[Value]) -> Vec<Variability> {
    let mut fills_cache = vec![false; module.value_count()];
    for node in module.nodes().iter().rev() {
        let is_filled_once = matches!(&node.op, Op::Cache(cache) if cache.length.is_none());
        if is_filled_once || node.results.iter().any(|result| fills_cache[result.index()]) {
            node.operands.iter().for_each(|operand| fills_cache[operand.index()] = true);
        }
    }
    let mut variabilities = vec![Variability::EachRun; module.value_count()];
    for port in module.inputs() {
        if fills_cache[port.value.index()] || steady_inputs.contains(&port.value) {
            variabilities[port.value.index()] = Variability::Steady;
        }
    }
    for node in module.nodes() {
        let variability = match &node.op {
            Op::Range { .. } => Variability::EachRun,
            Op::Nonzero { .. } => variabilities[node.operands[0].index()].max(Variability::Steady),
            Op::Cache(cache) if cache.length.is_some() => Variability::EachRun,
            _ => {
                node.operands.iter().map(|operand| variabilities[operand.index()]).max().unwrap_or(Variability::Weight)
            }
        };
        node.results.iter().for_each(|result| variabilities[result.index()] = variability);
    }
    variabilities
}
