//! Pooled silence and half rate, on a miniature encoder with a window of 200 positions: 12 groups and a tail of 8.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{Attention, Builder, Constant, DType, Dim, Mask, Module, Op, TensorType, shape};
use wgc_passes::{HalfRate, Pass, PoolSilence, RepeatedRows};
use wgc_whisper::{Checkpoint, miniature};

const POSITIONS: usize = 200;
const FRAMES: usize = 2 * POSITIONS;
const MELS: usize = 80;

fn model() -> Checkpoint {
    let mut sizes = miniature::dimensions();
    (sizes.encoder.positions, sizes.decoder) = (POSITIONS, None);
    miniature::checkpoint(sizes, 3)
}

/// With one row for all of each group in the position table, pooling changes nothing but the order of sums.
fn model_that_pools_exactly() -> Checkpoint {
    let by_group = |table: &Constant| {
        let rows = (0..POSITIONS).flat_map(|at| table.rows(at / 16..at / 16 + 1).unwrap().to_vec().unwrap());
        Constant::literal(DType::F32, table.shape(), rows).unwrap()
    };
    model()
        .map_weights(|name, weight| if name.contains("positions") { by_group(weight) } else { weight.clone() })
        .unwrap()
}

fn encoder(model: &Checkpoint) -> Module {
    let mut builder = Builder::new("encoder");
    let shape = shape![Dim::symbol("batch"), MELS, 2 * model.dimensions().encoder.positions];
    let mel = builder.input("mel", TensorType::new(DType::F32, shape));
    let audio = model.encode(&mut builder, mel).unwrap();
    builder.output("audio", audio);
    builder.finish().unwrap()
}

fn pooled(model: &Checkpoint, speech: Option<usize>) -> Module {
    PoolSilence { speech }.run(&encoder(model), &mut Vec::new()).unwrap()
}

/// For each clip, noise in its first frames and then `padding`.
fn mel(clips: &[usize], frames: usize, padding: impl Fn(usize) -> f32) -> Tensor {
    let noise = miniature::weight("mel", &[MELS * FRAMES, 3], 0).to_vec().unwrap();
    Tensor::from_fn(&[clips.len(), MELS, frames], |index| {
        let (clip, bin, frame) = (index / frames / MELS, index / frames % MELS, index % frames);
        if frame < clips[clip] { noise[bin * FRAMES + frame + clip] } else { padding(frame) }
    })
}

/// The output, and how many positions were computed.
fn run(module: &Module, mel: &Tensor) -> (Tensor, usize) {
    let mut rows = 0;
    let outputs = Interpreter::new(module).run_observed(std::slice::from_ref(mel), |node, results| {
        if matches!(node.op, Op::Attention(_)) {
            rows = results[0].shape()[1];
        }
    });
    (outputs.unwrap().remove(0), rows)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_clip_of_a_batch_keeps_its_speech_however_it_is_padded(
        clips in proptest::collection::vec(0..=FRAMES, 1..3),
        floor in prop_oneof![Just(0.0_f32), Just(-0.7)],
        last_frame in prop_oneof![Just(0.0_f32), Just(0.4)],
    ) {
        let (model, longest) = (model_that_pools_exactly(), clips.iter().max().unwrap().div_ceil(2));
        let mel = mel(&clips, FRAMES, |frame| if frame == FRAMES - 1 { last_frame } else { floor });
        let ((wanted, _), (got, rows)) = (run(&encoder(&model), &mel), run(&pooled(&model, None), &mel));
        prop_assert!(got.relative_error(&wanted) < 1e-5);
        let exact = (longest + 25).div_ceil(16).min(12);
        prop_assert_eq!(rows, 16 * exact + (12 - exact) + 8);
    }
}

#[test]
fn a_full_window_gives_the_plain_result() {
    let mel = mel(&[FRAMES], FRAMES, |_| 0.0);
    assert_eq!(run(&pooled(&model(), None), &mel).0.values(), run(&encoder(&model()), &mel).0.values());
}

#[test]
fn a_pause_is_not_taken_for_the_padding() {
    let mel = mel(&[20], FRAMES, |frame| if frame == 300 { 1.0 } else { -0.7 });
    assert_eq!(run(&pooled(&model(), None), &mel).1, 16 * 11 + 1 + 8);
}

#[test]
fn a_group_has_the_mean_of_its_positions() {
    let (model, mel) = (model(), mel(&[20], FRAMES, |_| -0.7));
    let stem = |module: &Module| {
        let mut stem = Vec::new();
        let observed = Interpreter::new(module).run_observed(std::slice::from_ref(&mel), |node, results| {
            stem.extend((node.result() == module.taps()[0].value).then(|| results[0].clone()));
        });
        observed.map(|_| stem.remove(0)).unwrap()
    };
    let (plain, short) = (stem(&encoder(&model)), stem(&pooled(&model, None)));
    // Three groups are exact, so row 50 stands for the sixth.
    let mean = Tensor::from_fn(&[128], |column| (80..96).map(|row| plain.values()[row * 128 + column] / 16.0).sum());
    assert!(Tensor::from_fn(&[128], |column| short.values()[50 * 128 + column]).relative_error(&mean) < 1e-5);
}

#[test]
fn a_short_window_is_the_long_one_with_silence_and_static_shapes() {
    let fixed = pooled(&model().with_padded_window(50).unwrap(), Some(50));
    assert!(!fixed.to_string().contains("kept_positions"));
    let short = mel(&[100], 100, |_| 0.0);
    let floor = short.values().iter().copied().fold(0.5, f32::max) - 2.0;
    let ((wanted, wanted_rows), (got, rows)) =
        (run(&pooled(&model(), None), &mel(&[100], FRAMES, |_| floor)), run(&fixed, &short));
    assert!(got.relative_error(&wanted) < 1e-5 && rows == wanted_rows);
}

#[test]
fn a_window_with_no_room_for_padding_is_left_with_the_reason() {
    let (plain, mut notes) = (encoder(&model().with_padded_window(190).unwrap()), Vec::new());
    assert_eq!(PoolSilence { speech: Some(190) }.run(&plain, &mut notes).unwrap().to_string(), plain.to_string());
    assert_eq!(notes[0].decision, "not pooled");
}

fn at_half_rate(module: &Module) -> Module {
    HalfRate { after: "encoder.0".into() }.run(module, &mut Vec::new()).unwrap()
}

#[test]
fn half_rate_runs_the_later_layers_on_the_means_of_pairs() {
    let (halved, mel) = (at_half_rate(&encoder(&model())), mel(&[FRAMES], FRAMES, |_| 0.0));
    let (mut first_layer, mut second_input) = (Vec::<f32>::new(), Vec::new());
    let output = Interpreter::new(&halved).run_observed(std::slice::from_ref(&mel), |node, results| {
        first_layer.extend(results[0].values().iter().filter(|_| node.result() == halved.taps()[1].value));
        second_input.extend(matches!(node.op, Op::AveragePairs { .. }).then(|| results[0].clone()));
    });
    let mean =
        |index: usize| [0, 128].iter().map(|next| first_layer[index / 128 * 256 + index % 128 + next] / 2.0).sum();
    let output = output.unwrap().remove(0);
    assert!(first_layer.len() == POSITIONS * 128 && run(&halved, &mel).1 == POSITIONS / 2);
    assert!(second_input[0].relative_error(&Tensor::from_fn(&[1, POSITIONS / 2, 128], mean)) < 1e-6);
    assert!(output.values().chunks(256).all(|pair| pair[..128] == pair[128..]));
}

#[test]
fn pooling_at_half_rate_keeps_one_row_for_each_group() {
    let model = model_that_pools_exactly();
    let short = mel(&[100], 100, |_| 0.0);
    let whole = mel(&[100], FRAMES, |_| short.values().iter().copied().fold(0.5, f32::max) - 2.0);
    let wanted = run(&at_half_rate(&encoder(&model)), &whole).0;
    for (model, speech, mel) in [(model.clone(), None, whole), (model.with_padded_window(50).unwrap(), Some(50), short)]
    {
        let (got, rows) =
            run(&PoolSilence { speech }.run(&at_half_rate(&encoder(&model)), &mut Vec::new()).unwrap(), &mel);
        assert!(got.relative_error(&wanted) < 1e-5);
        assert_eq!(rows, 8 * 5 + 7 + 4);
    }
}

/// Attention to an encoder's output, with one head's probabilities. With `repeats`, it takes only the distinct rows.
fn cross_attention(repeats: Option<RepeatedRows>) -> Module {
    let mut builder = Builder::new("decoder");
    let mut audio = builder.input("audio", TensorType::new(DType::F32, shape![1, POSITIONS, 128]));
    let distinct = repeats.map(|repeats| repeats.take(&mut builder, audio).unwrap());
    distinct.iter().for_each(|distinct| audio = distinct.rows);
    let mask = distinct.and_then(|distinct| distinct.mask(&mut builder).unwrap());
    let mut how = Attention::new(2, 1.0, mask.map_or(Mask::None, |_| Mask::Additive));
    how.probabilities = vec![1];
    let query = builder.constant(miniature::weight("query", &[1, 3, 128], 0));
    let results = builder.apply_all(Op::Attention(how), &[&[query, audio, audio], mask.as_slice()].concat()).unwrap();
    let probabilities = distinct.map_or(results[1], |distinct| distinct.expand(&mut builder, results[1]).unwrap());
    builder.output("attended", results[0]);
    builder.output("probabilities", probabilities);
    builder.finish().unwrap()
}

#[test]
fn attending_to_the_distinct_rows_is_exact() {
    let (found, fixed) = (Some(PoolSilence { speech: None }), Some(PoolSilence { speech: Some(50) }));
    for (pooling, is_halved) in [(found, false), (fixed, false), (None, true), (found, true), (fixed, true)] {
        let window = pooling.and_then(|pooling| pooling.speech).unwrap_or(POSITIONS);
        let module = encoder(&model().with_padded_window(window).unwrap());
        let module = if is_halved { at_half_rate(&module) } else { module };
        let module = pooling.map_or(module.clone(), |pooling| pooling.run(&module, &mut Vec::new()).unwrap());
        let short = cross_attention(Some(RepeatedRows::new(POSITIONS, pooling, is_halved)));
        for speech in [20, 2 * window] {
            let (audio, encoded) = run(&module, &mel(&[speech], 2 * window, |_| -0.7));
            let mut attended = 0;
            let got = Interpreter::new(&short).run_observed(std::slice::from_ref(&audio), |node, results| {
                attended += if matches!(node.op, Op::Attention(_)) { results[1].shape()[2] } else { 0 };
            });
            let wanted = Interpreter::new(&cross_attention(None)).run(&[audio]).unwrap();
            assert!(got.unwrap().iter().zip(&wanted).all(|(got, wanted)| got.relative_error(wanted) < 1e-5));
            assert_eq!(attended, encoded);
        }
    }
}
