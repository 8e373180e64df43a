use wgc_driver::{Planned, Signal, Target};
use wgc_ir::{Attention, Binary, Builder, Call, Constant, DType, Mask, Module, Node, Op, Result, Value};
use wgc_targets::*;
use wgc_whisper::Checkpoint;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ZeroLogits,
    SwappedLayers(&'static str),
    ZeroMatrix(&'static str),
    CacheOneOff,
    NoMask,
}

fn zeros(weight: &Constant) -> Constant {
    weight.scale(&Constant::scalar(0.0, DType::F32)).unwrap()
}

impl Fault {
    /// What takes the place of a weight, if the fault is in the weights.
    fn weight(self, model: &Checkpoint, name: &str) -> Option<Constant> {
        match self {
            Self::ZeroLogits if name.starts_with("decoder.layer_norm") => model.weight(name).map(zeros),
            Self::ZeroMatrix(victim) if name == victim => model.weight(name).map(zeros),
            Self::SwappedLayers(half) if name.starts_with(half) => {
                let swapped = [(".0.", ".1."), (".1.", ".0.")].into_iter().find(|(from, _)| name.contains(from));
                swapped.and_then(|(from, to)| model.weight(&name.replace(from, to))).cloned()
            }
            _ => None,
        }
    }

    fn node(
        self,
        model: &Checkpoint,
        module: &Module,
        builder: &mut Builder,
        node: &Node,
        operands: &[Value],
    ) -> Result<Option<Value>> {
        let next = |builder: &mut Builder, position| {
            let later = builder.binary_scalar(Binary::Add, position, 1.0)?;
            builder.binary_scalar(Binary::Min, later, 23.0)
        };
        let is_past = |value| module.inputs().iter().any(|port| port.value == value && port.name.contains(".decoder."));
        Ok(Some(match (self, &node.op, node.op.call(operands)) {
            (_, Op::Constant(weight), _) => {
                let Some(wrong) = weight.origin().and_then(|(_, name)| self.weight(model, name)) else {
                    return Ok(None);
                };
                builder.constant(wrong)
            }
            (Self::NoMask, _, Call::Attention { how, query, key, value, mask: Some(_) }) => {
                builder.apply(Op::Attention(Attention::new(how.heads, how.scale, Mask::None)), &[query, key, value])?
            }
            (Self::CacheOneOff, op, Call::Scatter { table, slice, position }) => {
                let position = next(builder, position)?;
                builder.apply(op.clone(), &[table, slice, position])?
            }
            // A cache that grows has no later slot, so its rows go one earlier.
            (Self::CacheOneOff, op, Call::Cache { rows, positions: Some(positions), .. }) => {
                let earlier = builder.binary_scalar(Binary::Sub, positions, 1.0)?;
                let earlier = builder.binary_scalar(Binary::Max, earlier, 0.0)?;
                builder.apply(op.clone(), &[rows, earlier])?
            }
            (Self::CacheOneOff, op @ Op::Concat { .. }, _)
                if is_past(node.operands[0]) && node.scope.ends_with("self_attn") =>
            {
                let is_key =
                    module.inputs().iter().any(|port| port.value == node.operands[0] && port.name.ends_with("key"));
                builder
                    .apply(op.clone(), &if is_key { [operands[1], operands[0]] } else { [operands[0], operands[1]] })?
            }
            (Self::CacheOneOff, op @ Op::Binary(Binary::Add), _)
                if module.inputs().iter().any(|port| port.name == "offset" && node.operands.contains(&port.value)) =>
            {
                let positions = builder.apply(op.clone(), operands)?;
                next(builder, positions)?
            }
            (Self::CacheOneOff, Op::Reshape(shape), Call::Unary { x }) if shape[..] == [1, 224, 1] => {
                let pieces = builder.apply_all(Op::Split { axis: 1, sizes: vec![223, 1] }, &[x])?;
                let turned = builder.concat(&[pieces[1], pieces[0]], 1)?;
                builder.reshape(turned, shape.clone())?
            }
            _ => return Ok(None),
        }))
    }

    /// `None` if the target ships nothing that could have this fault.
    fn plant(self, model: &Checkpoint, mut planned: Planned) -> Option<Planned> {
        if let Some(stored) = planned.plan.stored_model.take() {
            planned.plan.stored_model =
                stored.map_weights(|name, weight| self.weight(&stored, name).unwrap_or(weight.clone())).ok();
            return (!matches!(self, Self::CacheOneOff | Self::NoMask)).then_some(planned);
        }
        let signals: Vec<Signal> =
            planned.plan.graphs_mut().flat_map(|graph| graph.signals.values().cloned()).collect();
        let steps = signals.iter().any(|signal| matches!(signal, Signal::Positions | Signal::Past(_)));
        let applies = match self {
            Self::CacheOneOff | Self::NoMask => steps,
            Self::SwappedLayers(part) | Self::ZeroMatrix(part) if part.starts_with("encoder") => true,
            Self::ZeroMatrix(_) => steps,
            _ => signals.contains(&Signal::Logits),
        };
        let model = model.clone();
        applies.then(|| {
            with_pass(planned, move |module| {
                module.rewrite(|builder, node, operands| {
                    Ok(self.node(&model, module, builder, node, operands)?.map(|value| vec![value]))
                })
            })
        })
    }
}

/// In each mode the sound build passes, and each fault that it can have fails. Returns how many those are.
fn faults_fail_in_every_mode(target: &dyn Target) -> usize {
    let fitting = target.quantizations().iter().copied().filter(|mode| !mode.ends_with("_k"));
    faults_fail(model_for(target), target, [None].into_iter().chain(fitting.map(Some)))
}

/// These need rows of 256. The loosest bound is the one to try.
#[test]
fn ggml_in_three_bits() {
    let mut sizes = *model_for(&GgmlWhisperCpp).dimensions();
    sizes.width = 256;
    [&mut sizes.encoder].into_iter().chain(&mut sizes.decoder).for_each(|stack| stack.hidden = 1024);
    assert_eq!(
        faults_fail(wgc_whisper::miniature::checkpoint(sizes, 1), &GgmlWhisperCpp, [Some("q3_k")].into_iter()),
        5
    );
}

fn faults_fail<'m>(model: Checkpoint, target: &dyn Target, modes: impl Iterator<Item = Option<&'m str>>) -> usize {
    let (reference, mut planted) = (reference(&model), 0);
    for mode in modes {
        assert_eq!(verify(&reference, &build(plan(&model, target, mode))).faults, [""; 0], "{mode:?}");
        planted = 0;
        for fault in [
            Fault::ZeroLogits,
            Fault::SwappedLayers("encoder"),
            Fault::SwappedLayers("decoder"),
            Fault::ZeroMatrix("encoder.layers.1.fc1.weight"),
            Fault::ZeroMatrix("decoder.layers.1.self_attn.k_proj.weight"),
            Fault::CacheOneOff,
            Fault::NoMask,
        ] {
            let Some(planned) = fault.plant(&model, plan(&model, target, mode)) else { continue };
            assert_ne!(verify(&reference, &build(planned)).faults, [""; 0], "{fault:?} in {mode:?}");
            planted += 1;
        }
    }
    planted
}

macro_rules! each_target {
    ($($name:ident: $target:expr => $faults:expr,)+) => {$(
        #[test]
        fn $name() {
            assert_eq!(faults_fail_in_every_mode(&$target), $faults);
        }
    )+};
}

each_target! {
    coreml_for_whisper_cpp: CoreMlWhisperCpp => 4,
    coreml_for_whisper_coreml: CoreMlWhisperCoreMl => 4,
    whisperkit: CoreMlWhisperKit => 7,
    openvino_for_whisper_cpp: OpenVinoWhisperCpp => 2,
    genai: OpenVinoGenAi => 7,
    whisper_mgx: MiGraphXWhisperMgx => 7,
    amd_example: MiGraphXAmdExample => 7,
    optimum: OnnxOptimum => 7,
    transformers_js: OnnxTransformersJs => 7,
    sherpa_onnx: OnnxSherpa => 7,
    ggml: GgmlWhisperCpp => 5,
    ctranslate2: CTranslate2FasterWhisper => 5,
    mlx: MlxWhisper => 5,
}
