use std::sync::Arc;

use wgc_ir::{Module, Op, Rewriter};
use wgc_passes::{Note, Pass};
use wgc_whisper::miniature;

use super::*;
use crate::targets::{self, CoreMlWhisperCpp, OpenVinoWhisperCpp};
use crate::{Settings, Target};

fn model() -> Checkpoint {
    miniature::checkpoint(miniature::dimensions(), 1)
}

fn reference(checkpoint: &Checkpoint) -> Reference {
    let clip = audio::read(None, window_samples(checkpoint)).unwrap();
    Reference::new(checkpoint, &clip.samples, &|_, _| {}).unwrap()
}

/// The faults of a target whose graphs all get one more pass, before the others.
fn faults_with(target: &dyn Target, wrong: impl Pass + 'static) -> Vec<String> {
    let (checkpoint, wrong) = (model(), Arc::new(wrong));
    let mut compiled = crate::compile(&checkpoint, target, &Settings::new("mini")).unwrap();
    compiled.plan.graphs_mut().for_each(|graph| graph.passes.insert(0, wrong.clone()));
    reference(&checkpoint).verify(&compiled, &|_, _| {}).unwrap().faults
}

struct DropBias(&'static str);

impl Pass for DropBias {
    fn name(&self) -> &str {
        "drop-bias"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> wgc_ir::Result<Module> {
        module.rewrite(|builder, node, operands| {
            let is_victim = node.op == Op::Linear && *node.scope == *self.0;
            is_victim.then(|| builder.apply_all(Op::Linear, &operands[..2])).transpose()
        })
    }
}

/// Leaves the encoder's output channels-first, under the shape that the consumer expects.
struct TransposeOutput;

impl Pass for TransposeOutput {
    fn name(&self) -> &str {
        "transpose-output"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> wgc_ir::Result<Module> {
        let mut rewriter = Rewriter::new(module);
        for node in module.nodes() {
            let operands = rewriter.enter(node)?;
            let results = rewriter.apply_all(node.op.clone(), &operands)?;
            rewriter.set_results(node, &results);
        }
        rewriter.keep_taps()?;
        let output = module.outputs()[0].value;
        let plain = rewriter.get(output)?;
        let swapped = rewriter.transpose(plain, &[0, 2, 1])?;
        let scrambled = rewriter.reshape(swapped, module.type_of(output).shape.clone())?;
        rewriter.set(output, scrambled);
        rewriter.finish()
    }
}

#[test]
fn a_dropped_bias_is_caught_at_its_layer() {
    for (scope, layer) in [
        ("encoder.0.fc2", "encoder.0"),
        ("encoder.1.fc1", "encoder.1"),
        ("decoder.1.encoder_attn.out_proj", "decoder.1"),
    ] {
        let faults = faults_with(&CoreMlWhisperCpp, DropBias(scope));
        assert!(matches!(&faults[..], [only] if only.contains(&format!("at {layer},"))), "{scope}: {faults:?}");
    }
}

#[test]
fn a_transposed_output_is_caught_at_the_output() {
    for (target, place) in
        [(&CoreMlWhisperCpp as &dyn Target, "encoder's output,"), (&OpenVinoWhisperCpp, "encoder's output_features,")]
    {
        let faults = faults_with(target, TransposeOutput);
        assert!(matches!(&faults[..], [only] if only.contains(place)), "{faults:?}");
    }
}

#[test]
fn activations_past_f16_are_named_and_pass_in_f32() {
    let louder = |name: &str, weight: &wgc_ir::Constant| {
        let factor =
            if matches!(name, "encoder.layers.1.fc1.weight" | "encoder.layers.1.fc2.weight") { 512.0 } else { 1.0 };
        weight.scale(&wgc_ir::Constant::scalar(factor, DType::F32)).unwrap()
    };
    let loud = model().map_weights(louder).unwrap();
    let (reference, mut settings) = (reference(&loud), Settings::new("loud"));
    let faults = |settings: &Settings| {
        reference.verify(&crate::compile(&loud, &CoreMlWhisperCpp, settings).unwrap(), &|_, _| {}).unwrap().faults
    };
    let fault = faults(&settings).remove(0);
    assert!(fault.contains("layer encoder.1: encoder.1.fc2") && fault.contains("--precision f32"), "{fault}");
    settings.precision = Some(Precision::F32);
    assert_eq!(faults(&settings), [""; 0]);
}

#[test]
fn an_overflow_after_the_first_step_is_caught() {
    let at = |index: usize, number: f32, weight: &wgc_ir::Constant| {
        let mut values = weight.to_vec().unwrap();
        values[index] = number;
        wgc_ir::Constant::literal(DType::F32, weight.shape(), values).unwrap()
    };
    let late = model().map_weights(|name, weight| match name {
        "decoder.embed_positions.weight" => at(5 * weight.row_len(), F16_MAX, weight),
        "decoder.layers.1.fc2.bias" => at(0, 200.0, weight),
        _ => weight.clone(),
    });
    let late = late.unwrap();
    let compiled = crate::compile(&late, &CoreMlWhisperCpp, &Settings::new("late")).unwrap();
    let faults = reference(&late).verify(&compiled, &|_, _| {}).unwrap().faults;
    assert!(matches!(&faults[..], [only] if only.contains("overflows first in layer decoder.")), "{faults:?}");
}

#[test]
fn every_target_passes_with_every_output_compared() {
    let mut sizes = miniature::dimensions();
    sizes.vocabulary = 51865;
    sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 224);
    let checkpoint = miniature::checkpoint(sizes, 2);
    let reference = reference(&checkpoint);
    for target in targets::all() {
        let compiled = crate::compile(&checkpoint, &*target, &Settings::new("mini")).unwrap();
        let verification = reference.verify(&compiled, &|_, _| {}).unwrap();
        assert_eq!(verification.faults, [""; 0], "{}", target.consumer());
        assert!(
            verification
                .graphs
                .iter()
                .all(|graph| matches!(&*graph.name, "cross_kv" | "greedy loop") || graph.outputs.len() == 1)
        );
        assert!(verification.transcripts.is_some_and(|pair| pair.steps > 0 && pair.agreeing_steps > 0));
    }
}

#[test]
fn markup_in_the_report_stays_text() {
    let markup = "<script>alert(\"x\")</script>";
    let transcripts = Transcripts {
        language: None,
        reference: format!("same {markup} old"),
        compiled: format!("same {markup} <img> new"),
        agreeing_steps: 1,
        steps: 2,
    };
    let layers =
        vec![measure::Layer { name: markup.into(), error: Some(1e-3), peak: 1.0, headroom: Some(9.0), overflow: None }];
    let verification = Verification {
        bound: 1e-2,
        graphs: vec![Measured { name: markup.into(), layers, outputs: Vec::new() }],
        transcripts: Some(transcripts),
        files: Some(files::Comparison { folder: markup.into(), ..Default::default() }),
        faults: vec![markup.into()],
        warnings: Vec::new(),
    };
    let targets = vec![(markup.into(), &verification)];
    let html =
        report::Page { model: markup, passed: false, verdict: markup, notes: vec![markup.into()], targets }.to_string();
    assert!(!html.contains("<script") && !html.contains("<img"), "{html}");
    assert!(
        html.contains("<h1>&lt;script&gt;") && html.contains("<del>old</del>") && html.contains("<ins>new</ins>"),
        "{html}"
    );
}
