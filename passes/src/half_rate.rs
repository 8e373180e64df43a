use std::collections::HashSet;

use wgc_ir::{Module, Op, Result, Rewriter, Value};

use crate::pool::takes_any_rows;
use crate::{Note, Pass};

/// Runs an encoder's later layers on half as many rows: the mean of each two neighbours. The output repeats each row.
///
/// Neighbouring positions are much alike after a layer or two, so this is close but not exact. Later taps are half as long.
pub struct HalfRate {
    /// The tap of the last layer that keeps all rows. A module without it is left as it is.
    pub after: String,
}

impl Pass for HalfRate {
    fn name(&self) -> &str {
        "half-rate"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let Some(last_whole) = module.taps().iter().find(|tap| tap.name == self.after) else {
            return Ok(module.clone());
        };
        let (mut rewriter, mut halved) = (Rewriter::new(module), HashSet::<Value>::new());
        for node in module.nodes() {
            let mut operands = rewriter.enter(node)?;
            if node.operands.iter().any(|old| halved.contains(old)) {
                if takes_any_rows(module, node, |old| halved.contains(old)) {
                    halved.extend(&node.results);
                } else {
                    for (new, _) in operands.iter_mut().zip(&node.operands).filter(|(_, old)| halved.contains(*old)) {
                        *new = rewriter.apply(Op::RepeatTwice { axis: 1 }, &[*new])?;
                    }
                }
            }
            let mut results = rewriter.apply_all(node.op.clone(), &operands)?;
            if node.result() == last_whole.value {
                rewriter.tap(&last_whole.name, results[0], last_whole.layout);
                results[0] = rewriter.apply(Op::AveragePairs { axis: 1 }, &results)?;
                halved.insert(node.result());
            }
            rewriter.set_results(node, &results);
        }

        rewriter.keep_taps()?;
        for port in module.outputs().iter().filter(|port| halved.remove(&port.value)) {
            let short = rewriter.get(port.value)?;
            let whole = rewriter.apply(Op::RepeatTwice { axis: 1 }, &[short])?;
            rewriter.set(port.value, whole);
        }
        rewriter.finish()
    }
}
