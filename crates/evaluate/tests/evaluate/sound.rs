use wgc_driver::{Form, HalfRate, Planned, Precision, Settings, Signal, Target};
use wgc_ir::{Constant, DType, Op, Rewriter};
use wgc_targets::*;
use wgc_whisper::miniature::{checkpoint, reciting};

use crate::support::*;

#[test]
fn every_target_gives_the_references_words_with_every_output_compared() {
    for target in all() {
        let model = model_for(&*target);
        let mut settings = Settings::new("mini");
        settings.precision = Some(Precision::F32);
        let verification = verify(Planned::new(&model, &*target, &settings).unwrap());
        let (accuracy, consumer) = (verification.accuracy.unwrap(), target.consumer());
        assert!(accuracy.steps >= 6 && accuracy.flips == 0.0 && accuracy.kl < 1e-5, "{consumer}: {accuracy:?}");
        assert!(
            verification
                .graphs
                .iter()
                .all(|graph| ["cross_kv", "encoder_kv"].contains(&&*graph.name) || graph.outputs.len() == 1),
            "{consumer}"
        );
        assert_eq!((verification.faults, verification.warnings), (vec![], vec![]), "{consumer}");
        let moved = accuracy.word_times.map(|times| times.moved);
        assert_eq!(moved, target.contract().word_times.then_some(0), "{consumer}");
    }
}

#[test]
fn a_dropped_bias_is_caught_at_its_layer() {
    let model = model_for(&CoreMlWhisperKit);
    for (scope, layer) in [
        ("encoder.0.fc2", "encoder.0"),
        ("encoder.1.fc1", "encoder.1"),
        ("decoder.1.encoder_attn.out_proj", "decoder.1"),
    ] {
        let planned = with_pass(plan(&model, &CoreMlWhisperKit, None), move |module| {
            module.rewrite(|builder, node, operands| {
                let is_victim = node.op == Op::Linear && *node.scope == *scope;
                is_victim.then(|| builder.apply_all(Op::Linear, &operands[..2])).transpose()
            })
        });
        let faults = verify(planned).faults;
        assert!(faults[0].contains(&format!("at {layer},")), "{scope}: {faults:?}");
    }
}

#[test]
fn a_transposed_output_is_caught_at_the_output() {
    let model = model_for(&OpenVinoWhisperCpp);
    let planned = with_pass(plan(&model, &OpenVinoWhisperCpp, None), |module| {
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
    });
    let faults = verify(planned).faults;
    assert!(faults[0].contains("encoder's output_features,"), "{faults:?}");
}

#[test]
fn activations_past_f16_are_named_and_pass_in_f32() {
    let louder = |name: &str, weight: &Constant| {
        let is_loud = matches!(name, "encoder.layers.1.fc1.weight" | "encoder.layers.1.fc2.weight");
        weight.scale(&Constant::scalar(if is_loud { 512.0 } else { 1.0 }, DType::F32)).unwrap()
    };
    // MLX has the graph built in, and computes in the weights' type.
    for target in [&CoreMlWhisperCpp as &dyn Target, &MlxWhisper] {
        let (loud, mut settings) = (model_for(target).map_weights(louder).unwrap(), Settings::new("loud"));
        let verification = verify(Planned::new(&loud, target, &settings).unwrap());
        let fault = &verification.faults[0];
        assert!(failed(&verification)[0] == "overflow" && fault.contains("layer encoder.1: encoder.1.fc2"), "{fault}");
        settings.precision = Some(Precision::F32);
        assert_eq!(verify(Planned::new(&loud, target, &settings).unwrap()).faults, [""; 0]);
    }
    // faster-whisper computes in f32 on a CPU, and in f16 only on a GPU.
    let loud = model_for(&CTranslate2FasterWhisper).map_weights(louder).unwrap();
    let verification = verify(plan(&loud, &CTranslate2FasterWhisper, None));
    assert!(verification.passed && verification.warnings[0].contains("f16 cannot hold"));
}

#[test]
fn a_product_that_fits_f16_can_overflow_the_neural_engine() {
    let raise = |name: &str, weight: &Constant| match name {
        "encoder.layers.1.fc2.bias" => weight.with_values(vec![40_000.0; weight.element_count()]),
        _ => weight.clone(),
    };
    let overflows = |target: &dyn Target| {
        let verification = verify(plan(&model_for(target).map_weights(raise).unwrap(), target, None));
        verification.faults.into_iter().find(|fault| fault.contains("overflows"))
    };
    assert!(overflows(&CoreMlWhisperCpp).unwrap().contains("on the Neural Engine"));
    assert_eq!(overflows(&MlxWhisper), None);
}

#[test]
fn an_overflow_after_the_first_step_is_caught() {
    let at = |index: usize, number: f32, weight: &Constant| {
        let mut values = weight.to_vec().unwrap();
        values[index] = number;
        Constant::literal(DType::F32, weight.shape(), values).unwrap()
    };
    let late = model_for(&CoreMlWhisperKit).map_weights(|name, weight| match name {
        "decoder.embed_positions.weight" => at(5 * weight.row_len(), 65504.0, weight),
        "decoder.layers.1.fc2.bias" => at(0, 200.0, weight),
        _ => weight.clone(),
    });
    let late = late.unwrap();
    let faults = verify(plan(&late, &CoreMlWhisperKit, None)).faults;
    assert!(faults[0].contains("overflows first in layer decoder."), "{faults:?}");
}

#[test]
fn a_decoder_whose_caches_have_no_signal_runs_for_one_step() {
    for target in [&OnnxOptimum as &dyn Target, &MiGraphXWhisperMgx, &CoreMlWhisperKit] {
        let model = model_for(target);
        let mut planned = plan(&model, target, None);
        for graph in planned.plan.graphs_mut() {
            graph.signals.retain(|_, signal| !matches!(signal, Signal::Past(_) | Signal::PastRows(_)));
        }
        let verification = verify(planned);
        assert!(verification.warnings[0].contains("one step only") && verification.accuracy.is_some());
        assert_eq!(verification.faults, [""; 0], "{}", target.consumer());
    }
}

#[test]
fn pooled_silence_is_held_to_the_plain_model_with_its_whole_window() {
    for target in
        [&OpenVinoGenAi as &dyn Target, &OnnxOptimum, &OpenVinoWhisperCpp, &CoreMlWhisperKit, &MiGraphXWhisperMgx]
    {
        let mut sizes = *model_for(target).dimensions();
        (sizes.encoder.positions, sizes.vocabulary) = (150, 600);
        let model = reciting(&checkpoint(sizes, 1), TEXT);
        let mut settings = Settings::new("mini");
        settings.pool_silence = true;
        settings.audio_ctx = ["coreml", "migraphx"].contains(&target.format()).then_some(50);
        let verification = verify(Planned::new(&model, target, &settings).unwrap());
        let layers = verification.graphs.iter().flat_map(|graph| &graph.layers);
        assert_eq!(layers.filter(|layer| layer.name.starts_with("encoder") && layer.error.is_some()).count(), 4);
        assert_eq!(verification.faults, [""; 0], "{}", target.consumer());
        assert!(verification.accuracy.unwrap().kl > 1e-9, "{}", target.consumer());
    }
}

#[test]
fn half_rate_serves_every_target_with_graphs_alone_and_with_all_else() {
    for target in all().into_iter().filter(|target| target.contract().form == Form::Graphs) {
        let mut sizes = *model_for(&*target).dimensions();
        (sizes.encoder.positions, sizes.vocabulary) = (150, 600);
        let (model, mut alone) = (reciting(&checkpoint(sizes, 1), TEXT), Settings::new("mini"));
        alone.half_rate = Some(HalfRate::Usual);
        let mut combined = alone.clone();
        combined.quantization = Some("int8".into());
        combined.pool_silence = wgc_driver::can_use(&*target, "pool-silence");
        combined.audio_ctx = (target.contract().static_shapes && combined.pool_silence).then_some(50);
        for (settings, is_calibrated) in [(alone, false), (combined, true)] {
            let mut jobs = [wgc_driver::Job { target: &*target, settings }];
            let (_folder, other_speech) = recording(0.7, syllables, None);
            is_calibrated.then(|| wgc_evaluate::calibrate(&model, &mut jobs, &other_speech, &()).unwrap());
            let verification = verify(Planned::new(&model, &*target, &jobs[0].settings).unwrap());
            assert_eq!(verification.faults, [""; 0], "{}", target.consumer());
            assert!(verification.accuracy.unwrap().kl > 1e-9, "{}", target.consumer());
        }
    }
}

#[test]
fn a_short_window_ends_with_the_last_positions_and_fails_speech_that_reaches_them() {
    let mut sizes = *model_for(&GgmlWhisperCpp).dimensions();
    sizes.encoder.positions = 100;
    let model = reciting(&checkpoint(sizes, 1), TEXT);
    let table =
        |model: &wgc_whisper::Checkpoint| model.weight("encoder.embed_positions.weight").unwrap().to_vec().unwrap();
    let (whole, short) = (table(&model), table(&model.with_audio_positions(64).unwrap()));
    assert_eq!(short, [&whole[..48 * 128], &whole[84 * 128..]].concat());
    let short = model.with_audio_positions(64).unwrap();
    for (name, scale) in [
        ("encoder.layers.0.self_attn.k_proj.weight", 0.951),
        ("encoder.layers.0.self_attn.q_proj.weight", 1.0),
        ("decoder.layers.0.encoder_attn.k_proj.weight", 1.0),
    ] {
        let [whole, short] = [&model, &short].map(|model| wgc_ir::peak(&model.weight(name).unwrap().to_vec().unwrap()));
        assert!((short - scale * whole).abs() <= 1e-3 * whole, "{name}: {short} and {whole}");
    }
    // The speech lasts for 45 positions.
    for target in [&GgmlWhisperCpp as &dyn Target, &CoreMlWhisperCpp, &OpenVinoWhisperCpp] {
        for (window, failing) in [(64, vec![]), (56, vec!["window"])] {
            let mut settings = Settings::new("mini");
            settings.audio_ctx = Some(window);
            assert_eq!(failed(&verify(Planned::new(&model, target, &settings).unwrap())), failing);
        }
    }
}
