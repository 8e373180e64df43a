//! Each test is a few lines of IR in, a snapshot out, and the interpreter agreeing on both.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{Attention, Binary, Builder, Cache, Constant, DType, Mask, Module, Node, Op, TensorType};
use wgc_passes::*;
use wgc_quantize::{Scheme, Storage};
use wgc_whisper::miniature::weight;

fn parse(text: &str) -> Module {
    wgc_quantize::parse(text, |name, shape| Some(weight(name, shape, 0))).unwrap()
}

fn noise(name: &str, shape: &[usize]) -> Tensor {
    Tensor::new(shape, weight(name, &[shape.iter().product(), 1], 0).to_vec().unwrap()).unwrap()
}

/// Indices step through every piece of a long table.
fn inputs(module: &Module) -> Vec<Tensor> {
    let input = |port: &wgc_ir::Port| match module.type_of(port.value) {
        tensor if tensor.dtype.is_float() => noise(&port.name, &tensor.fixed_shape().unwrap()),
        tensor => {
            Tensor::from_fn(&tensor.fixed_shape().unwrap(), |i| (i / 2 * 16384 + i % 2 * 16383).min(39_999) as f32)
        }
    };
    module.inputs().iter().map(input).collect()
}

/// The module after the passes, which must keep its function and print as text that parses back, and their notes.
fn check(module: &Module, passes: &[&dyn Pass], tolerance: f64) -> String {
    let mut notes = Vec::new();
    let after = passes.iter().fold(module.clone(), |module, pass| pass.run(&module, &mut notes).unwrap());
    let [expected, found] =
        [module, &after].map(|module| Interpreter::new(module).rounding().run(&inputs(module)).unwrap());
    for (found, expected) in found.iter().zip(&expected) {
        let error = found.relative_error(expected);
        assert!(error <= tolerance, "error {error:e} from\n{module}to\n{after}");
    }
    assert_eq!(parse(&after.to_string()).to_string(), after.to_string());
    notes
        .iter()
        .fold(after.to_string(), |text, note| format!("{text}# {}: {}: {}\n", note.scope, note.decision, note.reason))
}

fn simple_ops(_: &Module, node: &Node) -> bool {
    let is_layer = matches!(node.op, Op::Linear | Op::LayerNorm { .. } | Op::Gelu | Op::Attention(_));
    !is_layer && !matches!(node.op, Op::Einsum | Op::Dequantize(_) | Op::Range { .. })
}

const BLOCK: &str = r#"
    input "x" %x : f32[1,3,32]
    scope "norm"
    %scale = constant(weight("norm.weight", [32]))
    %shift = constant(weight("norm.bias", [32]))
    %normed = layer_norm(axis=2, epsilon=1e-5) %x %scale %shift
    scope "query"
    %wq = constant(weight("wq", [32,32]))
    %bq = constant(weight("bq", [32]))
    %q = linear %normed %wq %bq
    scope "key"
    %wk = constant(weight("wk", [32,32]))
    %k = linear %normed %wk
    scope "value"
    %wv = constant(weight("wv", [32,32]))
    %v = linear %normed %wv
    scope "attention"
    %y = attention(heads=2, scale=0.25, mask=none) %q %k %v
    tap "block" %y rows
    output "y" %y
"#;

#[test]
fn folding_gives_a_bias_to_values_but_not_to_keys() {
    insta::assert_snapshot!(check(&parse(BLOCK), &[&FoldLayerNorm, &FoldAttentionScale], 1e-5));
}

#[test]
fn folding_survives_a_scale_of_zero() {
    let zeros = format!("literal(f32, [32], {:?})", [0.0; 32]);
    let folded = check(&parse(&BLOCK.replace(r#"weight("norm.weight", [32])"#, &zeros)), &[&FoldLayerNorm], 1e-5);
    assert!(folded.contains("layer_norm(axis=2, epsilon=1e-5) %0 :"), "{folded}");
}

#[test]
fn a_declined_fold_gives_its_reason() {
    let exposed = check(&parse(&format!("{BLOCK}output \"normed\" %normed")), &[&FoldLayerNorm], 0.0);
    assert!(exposed.ends_with("# norm: not folded: its result is an output\n"), "{exposed}");
    let shared = check(&parse(&BLOCK.replace("%normed %wv", "%normed %wk")), &[&FoldLayerNorm], 0.0);
    assert!(shared.contains("would be stored twice"), "{shared}");
}

#[test]
fn neural_engine_layout() {
    insta::assert_snapshot!(check(&parse(BLOCK), &[&NeuralEngineLayout, &CleanUp], 1e-5));
}

#[test]
fn neural_engine_chunks_queries_and_their_mask() {
    let module = parse(
        r#"input "q" %q : f32[1,600,4]
           input "k" %k : f32[1,5,4]
           input "mask" %mask : f32[600,5]
           %y %p = attention(heads=1, scale=1.0, mask=additive, probabilities=[0]) %q %k %k %mask
           output "y" %y
           output "p" %p"#,
    );
    insta::assert_snapshot!(check(&module, &[&NeuralEngineLayout, &CleanUp], 1e-5));
}

#[test]
fn neural_engine_cuts_a_tied_embedding_into_shared_pieces() {
    let module = parse(
        r#"input "ids" %ids : i32[1,6]
           %table = constant(weight("table", [40000,4]))
           %rows = gather %table %ids
           %logits = linear %rows %table
           output "logits" %logits"#,
    );
    insta::assert_snapshot!(check(&module, &[&NeuralEngineLayout, &CleanUp], 1e-5));
}

#[test]
fn half_precision_keeps_the_boundary() {
    insta::assert_snapshot!(check(&parse(BLOCK), &[&HalfPrecision], 2e-3));
}

#[test]
fn half_weights_are_exact_when_the_weights_are() {
    insta::assert_snapshot!(check(&parse(BLOCK), &[&HalfWeights { spares_first_layer: true }], 0.0));
}

#[test]
fn lowering() {
    insta::assert_snapshot!(check(&parse(BLOCK), &[&Lower(simple_ops), &CleanUp], 1e-5));
}

#[test]
fn clean_up_cancels_and_merges() {
    let module = parse(
        r#"input "x" %x : f16[2,3,4]
           %wide = cast(f32) %x
           %narrow = cast(f16) %wide
           %a = transpose([1,2,0]) %narrow
           %b = transpose([2,0,1]) %a
           %one = constant(literal(f16, [], [1]))
           %again = constant(literal(f16, [], [1]))
           %c = add %b %one
           %d = add %x %again
           %dead = gelu %c
           %y = mul %c %d
           output "y" %y"#,
    );
    insta::assert_snapshot!(check(&module, &[&CleanUp], 0.0));
}

fn quantize<const COUNT: usize>(schemes: [(&str, Scheme); COUNT]) -> Quantize {
    Quantize(schemes.map(|(scope, scheme)| (scope.into(), Storage::new(Some(scheme), ""))).into())
}

#[test]
fn each_matrix_gets_the_scheme_of_its_scope() {
    let pass = quantize([("query", Scheme::Int4(32)), ("key", Scheme::Palette(6)), ("value", Scheme::Int8)]);
    insta::assert_snapshot!(check(&parse(BLOCK), &[&pass], 0.05));
}

#[test]
fn each_scheme_is_as_exact_as_its_bits_allow() {
    let module = parse(
        "input \"x\" %x : f32[8,256]\n%w = constant(weight(\"w\", [64,256]))\n%y = linear %x %w\noutput \"y\" %y",
    );
    // Rounding uniform noise to n levels leaves a relative error of 1/n.
    for (scheme, levels) in
        [(Scheme::Int8, 255.0), (Scheme::Int4(32), 15.0), (Scheme::Palette(6), 64.0), (Scheme::Palette(4), 16.0)]
    {
        let pass = quantize([("", scheme)]);
        check(&module, &[&pass, &Lower(simple_ops)], 1.15 / levels);
    }
}

#[test]
fn every_cache_policy_decodes_as_the_stateful_module_does() {
    let module = |length: &str| {
        parse(&format!(
            r#"input "x" %x : f32[1,1,8]
               input "at" %at : i32[1]
               %k = cache(key, layer=0, heads=2, length={length}) %x %at
               %g = gelu %x
               %v = cache(value, layer=0, heads=2, length={length}) %g %at
               %y = attention(heads=2, scale=0.5, mask=causal) %x %k %v %at
               output "y" %y"#
        ))
    };
    let policies = [
        (CacheUpdate::Grow, CacheLayout::Heads, "past+1", [1, 4, 0, 4]),
        (CacheUpdate::Scatter, CacheLayout::TransposedHeads, "5", [1, 4, 4, 5]),
        (CacheUpdate::Blend("mask"), CacheLayout::ChannelsFirst, "5", [1, 16, 1, 5]),
    ];
    for (update, layout, length, empty) in policies {
        let stateful = module(length);
        let ports = |_: &Cache| CachePorts::new(Some("stacked".into()), Some("new".into()), layout);
        let exposed = expose_caches(&stateful, &CachePolicy::new(update, DType::F32, &ports)).unwrap();
        let (mut reference, mut cache) = (Interpreter::new(&stateful), Tensor::from_fn(&empty, |_| 0.0));
        for at in 0..4 {
            let mut inputs = vec![noise(&at.to_string(), &[1, 1, 8]), Tensor::from_fn(&[1], |_| at as f32)];
            let expected = reference.run(&inputs).unwrap().remove(0);
            inputs.extend([cache.clone(), Tensor::from_fn(&[1, 5], |slot| f32::from(slot == at))]);
            let found = Interpreter::new(&exposed).run(&inputs[..exposed.inputs().len()]).unwrap();
            assert!(found[0].relative_error(&expected) < 1e-6, "{update:?} at {at}");
            cache = match update {
                CacheUpdate::Blend(_) => {
                    Tensor::from_fn(&empty, |i| if i % 5 == at { found[1].values()[i / 5] } else { cache.values()[i] })
                }
                _ => found[1].clone(),
            };
        }
    }
}

/// A random chain of layers, each of which may read any earlier value.
fn network(batch: usize, length: usize, scope: &str, layers: &[(u8, usize)]) -> wgc_ir::Result<Module> {
    let mut b = Builder::new(scope);
    b.set_scope(scope);
    let mut values = vec![b.input("x", TensorType::new(DType::F32, [batch, length, 16]))];
    for (index, &(kind, pick)) in layers.iter().enumerate() {
        let (x, other) = (values[index], values[pick % values.len()]);
        let [matrix, scale, bias] = [("matrix", &[16, 16][..]), ("norm.weight", &[16]), ("bias", &[16])]
            .map(|(name, shape)| b.constant(weight(&format!("{index}.{name}"), shape, 0)));
        values.push(match kind {
            0 => b.apply(Op::Linear, &[x, matrix, bias])?,
            1 => b.apply(Op::Linear, &[x, matrix])?,
            2 | 3 => b.apply(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &[x, scale, bias])?,
            4 => b.apply(Op::Gelu, &[x])?,
            5 => b.binary(Binary::Add, x, [other, bias][pick % 2])?,
            6 => b.apply(Op::Attention(Attention::new(2, 0.3, Mask::None)), &[x, other, values[0]])?,
            7 => {
                let positions = b.constant(Constant::literal(DType::I32, &[length], (0..length).map(|at| at as f32))?);
                b.apply(Op::Attention(Attention::new(4, 0.5, Mask::Causal)), &[other, x, other, positions])?
            }
            _ => {
                let swapped = b.transpose(x, &[2, 1, 0])?;
                b.reshape(swapped, b.type_of(x).shape.clone())?
            }
        });
    }
    b.output("y", values[layers.len()]);
    b.finish()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn passes_keep_the_function_and_the_text_round_trips(
        batch in 1..3usize,
        length in 1..6usize,
        scope in ".{0,6}",
        layers in prop::collection::vec((0..9u8, 0..64usize), 1..9),
    ) {
        let module = network(batch, length, &scope, &layers).unwrap();
        let exact: [&dyn Pass; 6] = [&FoldLayerNorm, &FoldAttentionScale, &NeuralEngineLayout, &HalfWeights { spares_first_layer: true }, &Lower(simple_ops), &CleanUp];
        for pass in exact {
            check(&module, &[pass], 2e-5);
        }
        check(&module, &[&FoldLayerNorm, &FoldAttentionScale, &NeuralEngineLayout, &CleanUp, &Lower(simple_ops), &CleanUp], 2e-5);
        check(&module, &[&FoldLayerNorm, &NeuralEngineLayout, &HalfPrecision, &CleanUp], 1e-2);
    }
}

const TOKENS: &str = r#"
    input "ids" %ids : i64[1,1]
    %table = constant(weight("table", [4,32]))
    %token = gather %table %ids
    %scores = linear %token %table
    output "scores" %scores
"#;

#[test]
fn audio_is_rounded_once_by_rows_and_tokens_in_blocks() {
    let signed = quantize(["query", "key", "value", "attention"].map(|scope| (scope, Scheme::Signed8)));
    insta::assert_snapshot!(check(
        &parse(&format!("{BLOCK}{TOKENS}")),
        &[&signed, &RoundActivations::Signed { has_blocks: true }],
        2e-2
    ));
}

#[test]
fn unsigned_weights_get_a_rounded_input_only_from_tokens() {
    let unsigned = quantize(["query", "key", "value", "attention"].map(|scope| (scope, Scheme::Int8)));
    let text = check(&parse(&format!("{BLOCK}{TOKENS}")), &[&unsigned, &RoundActivations::UnsignedOnTokens], 2e-2);
    assert_eq!((text.matches("= round").count(), text.matches("= round(block=32)").count()), (1, 1), "{text}");
}
