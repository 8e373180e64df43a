//! Runs a [`Module`] on the CPU. It is the reference for what each op means, and what shows that a pass keeps a function.
//!
//! A [`Program`] is a module with its weights prepared, which any number of threads share. A [`Session`] is the state
//! of one sequence of runs.

mod elementwise;
mod gemm;
mod gradient;
mod movement;
mod narrow;
mod neural;
mod ops;
mod program;
mod schedule;
mod session;
mod symbols;
mod tensor;
mod thin;

use std::sync::Arc;

use wgc_ir::{Module, Node, Result};

pub use gradient::Tape;
pub use program::{Options, Program};
pub use session::Session;
pub use tensor::Tensor;

/// Runs one module, any number of times.
///
/// Its caches carry over from run to run, until an input that fills a cache without a length changes.
pub struct Interpreter<'m> {
    module: &'m Module,
    options: Options,
    session: Option<Session>,
}

impl<'m> Interpreter<'m> {
    /// Computes in f32 throughout, and holds each weight only while it is in use.
    pub fn new(module: &'m Module) -> Self {
        Self { module, options: Options::default(), session: None }
    }

    /// Rounds each result to its declared type, so that the error and the overflows of f16 show.
    pub fn rounding(self) -> Self {
        Self { options: Options { rounds: true, ..self.options }, session: None, ..self }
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
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::new(Arc::new(Program::new(self.module.clone(), &self.options)?))),
        };
        session.run(inputs.to_vec(), &mut observe)
    }
}

#[cfg(test)]
mod tests;
