use wgc_driver::{Form, Planned, Signal, Target};
use wgc_ir::{Attention, Binary, Builder, Call, Constant, DType, Mask, Module, Node, Op, Result, Value};
use wgc_targets::*;
use wgc_whisper::Checkpoint;
use wgc_whisper::miniature::{checkpoint, reciting};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ZeroLogits,
    SwappedLayers(&'static str),
    /// The weight of this name, times a factor.
    Scaled(&'static str, f32),
    CacheOneOff,
    NoMask,
}

fn scaled(weight: &Constant, factor: f32) -> Constant {
    weight.scale(&Constant::scalar(factor, DType::F32)).unwrap()
}

impl Fault {
    /// What takes the place of a weight, if the fault is in the weights.
    fn weight(self, model: &Checkpoint, name: &str) -> Option<Constant> {
        match self {
            Self::ZeroLogits if name.starts_with("decoder.layer_norm") => {
                model.weight(name).map(|weight| scaled(weight, 0.0))
            }
            Self::Scaled(victim, factor) if name == victim => model.weight(name).map(|weight| scaled(weight, factor)),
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
    fn plant(self, model: &Checkpoint, target: &dyn Target, mode: Option<&str>) -> Option<Planned> {
        let mut planned = plan(model, target, mode);
        if target.contract().form != Form::Graphs {
            let faulty = model.map_weights(|name, weight| self.weight(model, name).unwrap_or(weight.clone())).unwrap();
            planned.plan.files = plan(&faulty, target, mode).plan.files;
            return (!matches!(self, Self::CacheOneOff | Self::NoMask)).then_some(planned);
        }
        let signals: Vec<Signal> =
            planned.plan.graphs_mut().flat_map(|graph| graph.signals.values().cloned()).collect();
        let steps = signals.iter().any(|signal| matches!(signal, Signal::Positions | Signal::Past(_)));
        let applies = match self {
            Self::CacheOneOff | Self::NoMask => steps,
            Self::SwappedLayers(part) | Self::Scaled(part, _) if part.starts_with("encoder") => true,
            Self::Scaled(..) => steps,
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

/// In each mode the sound build passes, and each fault that it can have fails the check that is meant for it.
/// Returns how many those are.
fn faults_fail_in_every_mode(target: &dyn Target) -> usize {
    let fitting = target.quantizations().iter().copied().filter(|mode| !mode.ends_with("_k"));
    faults_fail(model_for(target), target, [None].into_iter().chain(fitting.map(Some)))
}

/// These need rows of 256. The loosest bound is the one to try.
#[test]
fn ggml_in_two_bits() {
    let mut sizes = *model_for(&GgmlWhisperCpp).dimensions();
    sizes.width = 256;
    [&mut sizes.encoder].into_iter().chain(&mut sizes.decoder).for_each(|stack| stack.hidden = 1024);
    assert_eq!(faults_fail(reciting(&checkpoint(sizes, 1), TEXT), &GgmlWhisperCpp, [Some("q2_k")].into_iter()), 7);
}

fn faults_fail<'m>(model: Checkpoint, target: &dyn Target, modes: impl Iterator<Item = Option<&'m str>>) -> usize {
    let (reference, mut planted) = (reference(&model, target), 0);
    let failures = |planned| failed(&reference.verify(&build(planned), &()).unwrap());
    let check = if target.contract().form == Form::Graphs { "layers" } else { "weights" };
    for mode in modes {
        assert_eq!(failures(plan(&model, target, mode)), [""; 0], "{mode:?}");
        planted = 0;
        for fault in [
            Fault::ZeroLogits,
            Fault::SwappedLayers("encoder"),
            Fault::SwappedLayers("decoder"),
            Fault::Scaled("encoder.layers.1.fc1.weight", 0.0),
            Fault::Scaled("encoder.layers.1.fc2.weight", 0.5),
            Fault::Scaled("encoder.layers.0.fc2.bias", 0.5),
            Fault::Scaled("decoder.layers.1.self_attn.v_proj.weight", 0.0),
            Fault::CacheOneOff,
            Fault::NoMask,
        ] {
            let Some(planned) = fault.plant(&model, target, mode) else { continue };
            assert_eq!(failures(planned).first(), Some(&check), "{fault:?} in {mode:?}");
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
    coreml_for_whisper_cpp: CoreMlWhisperCpp => 6,
    coreml_for_whisper_coreml: CoreMlWhisperCoreMl => 6,
    whisperkit: CoreMlWhisperKit => 9,
    openvino_for_whisper_cpp: OpenVinoWhisperCpp => 4,
    genai: OpenVinoGenAi => 9,
    whisper_mgx: MiGraphXWhisperMgx => 9,
    amd_example: MiGraphXAmdExample => 9,
    optimum: OnnxOptimum => 9,
    transformers_js: OnnxTransformersJs => 9,
    sherpa_onnx: OnnxSherpa => 9,
    ggml: GgmlWhisperCpp => 7,
    ctranslate2: CTranslate2FasterWhisper => 7,
    mlx: MlxWhisper => 7,
}

#[test]
fn swapped_nibbles_in_a_file_fail_its_weights() {
    const BLOCK_BYTES: usize = 18;
    let (mut planned, name) =
        (plan(&model_for(&GgmlWhisperCpp), &GgmlWhisperCpp, Some("q4_0")), b"decoder.blocks.1.attn.key.weight");
    let mut bytes = planned.plan.files.get("ggml-mini-q4_0.bin").unwrap().to_vec().unwrap();
    let start = bytes.windows(name.len()).position(|window| window == name).unwrap() + name.len();
    for block in bytes[start..][..128 * 128 / 32 * BLOCK_BYTES].chunks_mut(BLOCK_BYTES) {
        block[2..].iter_mut().for_each(|pair| *pair = pair.rotate_left(4));
    }
    planned.plan.files = Default::default();
    planned.plan.files.add("ggml-mini-q4_0.bin", bytes);
    let verification = verify(planned);
    assert!(
        failed(&verification)[0] == "weights"
            && verification.faults[0].starts_with("decoder.layers.1.self_attn.k_proj")
    );
}

#[test]
fn swapped_nibbles_in_a_graph_fail_its_layers() {
    let mut planned = plan(&model_for(&OpenVinoWhisperCpp), &OpenVinoWhisperCpp, Some("int4"));
    let swap = pass(|module| {
        module.rewrite(|builder, node, _| match &node.op {
            Op::Constant(codes) if codes.dtype() == DType::I4 && &*node.scope == "encoder.1.self_attn.k_proj" => {
                let values = codes.to_vec()?;
                let swapped = values.chunks(2).flat_map(|pair| [pair[1], pair[0]]);
                Ok(Some(vec![builder.constant(Constant::literal(DType::I4, codes.shape(), swapped)?)]))
            }
            _ => Ok(None),
        })
    });
    planned.plan.graphs_mut().for_each(|graph| graph.passes.push(swap.clone()));
    let verification = verify(planned);
    assert!(
        failed(&verification) == ["layers"] && verification.faults[0].contains("at encoder.1,"),
        "{:?}",
        verification.faults
    );
}
