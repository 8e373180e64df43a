//! Pooled silence, on a miniature encoder with a window of 200 positions: 12 groups and a tail of 8.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{Builder, Constant, DType, Dim, Module, Op, TensorType, shape};
use wgc_passes::{Pass, PoolSilence, SkipRepeatedRows};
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

#[test]
fn a_decoder_projects_each_repeated_row_once_and_gives_the_same() {
    let mut builder = Builder::new("projection");
    let audio = builder.input("audio", TensorType::new(DType::F32, shape![Dim::symbol("batch"), POSITIONS, 128]));
    let weight = builder.constant(miniature::weight("keys", &[16, 128], 0));
    let keys = builder.apply(Op::Linear, &[audio, weight]).unwrap();
    builder.output("keys", keys);
    let plain = builder.finish().unwrap();
    let short = SkipRepeatedRows { positions: POSITIONS }.run(&plain, &mut Vec::new()).unwrap();
    for clips in [&[20][..], &[20, 200], &[FRAMES]] {
        let (audio, encoded) = run(&pooled(&model(), None), &mel(clips, FRAMES, |_| -0.7));
        let mut projected = 0;
        let got = Interpreter::new(&short).run_observed(std::slice::from_ref(&audio), |node, results| {
            projected += if node.op == Op::Linear { results[0].shape()[1] } else { 0 };
        });
        assert!(got.unwrap()[0].relative_error(&run(&plain, &audio).0) < 1e-6);
        assert_eq!(projected, encoded);
    }
}
