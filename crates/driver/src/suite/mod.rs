//! The tests that every emitter passes, the built-in ones too.

use std::path::Path;

use wgc_emitters::{Emitter, Files, Unit};
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{DType, Dim, Module, Port};
use wgc_whisper::miniature;

use crate::{Error, Graph, Result, compile, output};

/// One small module with inputs, and the outputs that they give. Together the cases use every op and element type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Case {
    /// The module before lowering. Its name is the stem of its files.
    pub module: Module,
    /// One tensor for each input.
    pub inputs: Vec<Tensor>,
    /// One tensor for each output.
    pub expected: Vec<Tensor>,
    /// The largest relative error that passes.
    pub tolerance: f64,
}

/// What a runtime gives for a case: its outputs, `None` if the case was not run, or why it failed.
pub type Outcome = Result<Option<Vec<Tensor>>, Box<dyn std::error::Error>>;

/// Lowers each case for an emitter, checks that the function survives, and emits it twice to check that the bytes agree.
///
/// Returns the names of the cases that the emitter refuses as [`Unsupported`](wgc_ir::Error::Unsupported),
/// as a format without symbolic shapes or state must. Any other failure is an error.
pub fn check(emitter: &dyn Emitter) -> Result<Vec<String>> {
    check_each(emitter, |_, _| Ok(()))
}

/// Like [`check`], and compares numbers: each case is written to a folder of its own under `root`, for `run` to load.
pub fn check_with(
    emitter: &dyn Emitter,
    root: &Path,
    mut run: impl FnMut(&Case, &Path) -> Outcome,
) -> Result<Vec<String>> {
    check_each(emitter, |case, files| {
        let folder = root.join(case.module.name());
        output::write_scratch(files, &folder)?;
        let outputs = run(case, &folder).map_err(|error| case.fault(&format!("the runtime failed: {error}")))?;
        outputs.map_or(Ok(()), |outputs| case.compare("in the runtime", &outputs))
    })
}

fn check_each(emitter: &dyn Emitter, mut check_files: impl FnMut(&Case, &Files) -> Result<()>) -> Result<Vec<String>> {
    let mut refused = Vec::new();
    for case in cases()? {
        match [case.emit(emitter), case.emit(emitter)] {
            [Ok(first), Ok(second)] if bytes(&first)? != bytes(&second)? => {
                return Err(case.fault("two runs give different bytes"));
            }
            [Ok(files), Ok(_)] if files.iter().next().is_none() => return Err(case.fault("no file is written")),
            [Ok(files), Ok(_)] => check_files(&case, &files)?,
            [
                Err(
                    Error::Ir(wgc_ir::Error::Unsupported(_))
                    | Error::Pass { source: wgc_ir::Error::Unsupported(_), .. },
                ),
                _,
            ] => {
                refused.push(case.module.name().into());
            }
            [Err(error), _] | [_, Err(error)] => return Err(error),
        }
    }
    Ok(refused)
}

fn bytes(files: &Files) -> Result<Vec<(&str, Vec<u8>)>> {
    let contents = files.iter().filter_map(|(path, _)| Some((path, files.get(path)?)));
    contents.map(|(path, contents)| Ok((path, contents.to_vec()?))).collect()
}

/// The cases, in a fixed order. A later release may add some.
pub fn cases() -> Result<Vec<Case>> {
    let text = include_str!("cases.ir").replace('\r', "");
    let case = |text| {
        let module = wgc_quantize::parse(text, |name, shape| Some(miniature::weight(name, shape, 0)))?;
        let inputs = module.inputs().iter().map(|port| input(&module, port)).collect::<Result<Vec<_>>>()?;
        let expected = Interpreter::new(&module).run(&inputs)?;
        let is_half = module.nodes().iter().any(|node| module.type_of(node.results[0]).dtype == DType::F16);
        Ok(Case { module, inputs, expected, tolerance: if is_half { 5e-3 } else { 1e-5 } })
    };
    text.split("\n\n").map(case).collect()
}

/// Noise for floats, and for indices numbers below 3, which count up if they are positions.
fn input(module: &Module, port: &Port) -> Result<Tensor> {
    let length =
        |dim: &Dim| dim.offset() + dim.symbols().map(|symbol| if symbol == "batch" { 2 } else { 3 }).sum::<usize>();
    let declared = module.type_of(port.value);
    let shape: Vec<_> = declared.shape.iter().map(length).collect();
    Ok(match port.name.as_str() {
        _ if declared.dtype.is_float() => {
            let noise = miniature::weight(&port.name, &[shape.iter().product(), 1], 0);
            Tensor::new(&shape, noise.to_vec()?)?
        }
        "positions" => Tensor::from_fn(&shape, |index| index as f32),
        _ => Tensor::from_fn(&shape, |index| ((2 * index + 1) % 3) as f32),
    })
}

impl Case {
    fn emit(&self, emitter: &dyn Emitter) -> Result<Files> {
        let graph = Graph {
            stem: self.module.name().into(),
            module: self.module.clone(),
            passes: Vec::new(),
            signals: Default::default(),
        };
        let lowered = compile::rewrite(&graph, emitter, &mut |_| Ok(()))?;
        self.compare("after lowering", &Interpreter::new(&lowered).rounding().run(&self.inputs)?)?;
        let mut files = Files::default();
        emitter.emit(
            &[Unit::new(&graph.stem, lowered)],
            &[("wgc.version".into(), crate::VERSION.into())],
            &mut files,
        )?;
        Ok(files)
    }

    fn compare(&self, when: &str, outputs: &[Tensor]) -> Result<()> {
        for (index, (port, expected)) in self.module.outputs().iter().zip(&self.expected).enumerate() {
            let error = outputs.get(index).map_or(f64::INFINITY, |output| output.relative_error(expected));
            if error > self.tolerance {
                return Err(self.fault(&format!("{when}, output {} has a relative error of {error:.1e}", port.name)));
            }
        }
        Ok(())
    }

    fn fault(&self, what: &str) -> Error {
        Error::Refused(format!("suite case {}: {what}", self.module.name()))
    }
}
