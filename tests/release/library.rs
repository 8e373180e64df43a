//! A program that uses each public Rust item.

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use wgc::emit::{Block, Contents, CoreMl, Emitter, File, Files, Onnx, OpenVino, Unit};
use wgc::ir::{
    self, Attention, Binary, Builder, Cache, CachePart, Constant, DType, Dim, Encoding, Interpreter, Layout, Leaf,
    LeafError, Mask, Module, Node, Op, Port, Quantized, Reduction, Rewriter, Scheme, Tap, Tensor, TensorType, Unary,
    Uses, Value, WeightFault, shape,
};
use wgc::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, CleanUp, Note, Pass, expose_caches};
use wgc::suite::{self, Case, Outcome};
use wgc::whisper::{
    self, Decoded, Decoding, Dimensions, Merge, Provenance, SpecialTokens, Stack, Token, TokenKind, Vocabulary,
};
use wgc::{
    Checkpoint, Compiled, Error, Graph, Group, InputError, Plan, Precision, Recipe, Settings, Signal, Signature,
    Target, targets,
};

use crate::model::{AUDIO_POSITIONS, Folder, TOKENS, WIDTH};

macro_rules! implement {
    ($bounds:tt: $($each:ty),+) => { $(implement!(@one $bounds $each);)+ };
    (@one [$($bounds:tt)+] $each:ty) => {
        const _: fn() = || {
            fn holds<T: $($bounds)+>() {}
            holds::<$each>();
        };
    };
}

implement!([Copy + Debug + Eq + Send + Sync]: Precision, DType, Layout, Unary, Binary, Reduction, Mask, CachePart,
    Encoding, Scheme, Value, CacheLayout, Dimensions, Stack, TokenKind);
implement!([Clone + Debug + Eq + Send + Sync]: Recipe, Constant, Dim, TensorType, Cache, Note, Token, SpecialTokens);
implement!([Clone + Debug + PartialEq + Send + Sync]: Signal, Op, Attention, Tensor);
implement!([Clone + Debug + Send + Sync]: Settings, Module, Node, Port, Tap, Quantized, Unit, CachePorts, Decoding,
    Provenance, Case);
implement!([Clone + Send + Sync]: Checkpoint, Plan, Group, Graph, Files, File, Contents, Vocabulary);
implement!([Send + Sync]: Compiled, Builder, Interpreter, Rewriter, Uses, Signature, Block, CoreMl, Onnx, OpenVino);
implement!([Copy]: Decoded, CacheUpdate, CachePolicy);
implement!([Hash]: DType, Value, Constant, Dim, TensorType, CachePart, Scheme);
implement!([Ord]: Value, Dim);
implement!([Default]: Module, Provenance, Files, Contents, CoreMl);
implement!([Display]: Precision, DType, Dim, TensorType, Module, Op, Constant, Scheme, CachePart);
implement!([std::error::Error + Send + Sync]: Error, InputError, ir::Error, WeightFault, whisper::Error);
implement!([From<InputError> + From<ir::Error> + From<whisper::Error>]: Error);

const _: fn(Vec<Box<dyn Target>>) -> ExitCode = wgc::cli::run;

/// Row `r` counts up from `r`.
struct Ramp;

impl Leaf for Ramp {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let width = out.len() / rows.len();
        out.iter_mut().enumerate().for_each(|(index, out)| *out = (rows.start + index / width + index % width) as f32);
        Ok(())
    }
}

#[test]
fn constants() -> ir::Result<()> {
    let ramp: Constant = Constant::lazy("file", "ramp", &[2, 32], Ramp);
    assert_eq!((ramp.dtype(), ramp.shape(), ramp.origin()), (DType::F32, &[2, 32][..], Some(("file", "ramp"))));
    assert_eq!([ramp.row_count(), ramp.row_len(), ramp.element_count(), ramp.byte_len()], [2, 32, 64, 256]);
    assert_eq!(ramp.reshape(&[64])?.storage().tensor_type(), TensorType::new(DType::F32, [2, 32]));
    assert_eq!(ramp.transpose()?.rows(3..4)?.scale(&Constant::scalar(2.0, DType::F32))?.to_vec()?, [6.0, 8.0]);
    assert_eq!(ramp.matvec(&Constant::literal(DType::F32, &[32], [1.0; 32])?, None)?.to_vec()?, [496.0, 528.0]);
    let (half, mut row) = (ramp.cast(DType::F16), [0.0; 32]);
    half.read_rows(1..2, &mut row)?;
    assert_eq!((row[31], half.blocks().count()), (32.0, 1));
    assert_eq!(half.encode_rows(0..2, &mut Vec::new())?, half.to_bytes()?);

    for (scheme, expected) in [
        (Scheme::Int8, Encoding::Affine),
        (Scheme::Int4(16), Encoding::Grouped),
        (Scheme::Palette(6), Encoding::Palette),
    ] {
        let Quantized { encoding, operands, row_scales, .. } = ramp.quantize(scheme)?;
        assert_eq!((encoding, row_scales.is_some()), (expected, expected == Encoding::Palette));
        assert_eq!(operands[0].to_vec()?.len(), 64);
    }
    let types = [DType::I64, DType::I32, DType::Bool, DType::U8, DType::U6, DType::U4, DType::I4];
    assert_eq!(types.map(DType::bits), [64, 32, 8, 8, 6, 4, 4]);
    assert!(DType::F16.is_float() && DType::I32.is_index());
    Ok(())
}

#[test]
fn building_rewriting_and_running() -> ir::Result<()> {
    let length = Dim::symbol("n") + &Dim::from(1);
    assert_eq!((length.fixed(), length.as_symbol(), length.offset()), (None, None, 1));
    assert!(length.symbols().eq(["n"]) && Dim::from(&Dim::from(2)) == 2);

    let mut builder = Builder::new("example");
    builder.set_scope("half.0.part");
    let x: Value = builder.input("x", TensorType::new(DType::F32, shape![1, 2, 4]));
    builder.input("unused", TensorType::new(DType::F32, [1]));
    let [_, rows, _]: [Dim; 3] = builder.dims(x)?;
    let heads = builder.split_heads(x, 2)?;
    let merged = builder.merge_heads(heads)?;
    let turned = builder.to_channels_first(merged)?;
    let back = builder.to_rows(turned)?;
    let pieces = builder.chunks(back, 2, 2)?;
    let joined = builder.concat(&pieces, 2)?;
    let still = builder.transpose(joined, &[0, 1, 2])?;
    let same = builder.reshape(still, shape![1, rows, 4])?;
    let narrow = builder.cast(same, DType::F16)?;
    let (one, two) = (builder.scalar(1.0, DType::F16), builder.constant(Constant::scalar(2.0, DType::F16)));
    let sum = builder.binary(Binary::Add, narrow, one)?;
    let product = builder.apply(Op::Binary(Binary::Mul), &[sum, two])?;
    let squared = builder.binary_scalar(Binary::Mul, product, 2.0)?;
    let y = builder.apply_all(Op::Unary(Unary::Sqrt), &[squared])?[0];
    builder.tap("half.0", y, Layout::Rows);
    builder.output("y", y);
    let module: Module = builder.finish()?.without_unused_inputs()?;

    let (Port { name, value, .. }, Tap { name: tapped, value: seen, layout, .. }) =
        (&module.outputs()[0], &module.taps()[0]);
    assert_eq!((module.name(), &**name, &**tapped, value, *layout), ("example", "y", "half.0", seen, Layout::Rows));
    let node @ Node { op, operands, results, scope, .. } = module.producer(y).unwrap();
    assert_eq!((op.name(), &operands[..], &results[..], &**scope), ("sqrt", &[squared][..], &[y][..], "half.0.part"));
    let (uses, declared @ TensorType { dtype, shape, .. }) = (module.uses(), module.type_of(y));
    assert!(uses.is_exposed(y) && uses.readers(squared).len() == 1 && module.as_constant(two).is_some());
    assert_eq!((node.layer(), *dtype, shape.len(), declared.rank()), ("half.0", DType::F16, 3, 3));
    assert_eq!(module.needed_nodes(|_| false), vec![true; module.nodes().len()]);

    let mut rewriter = Rewriter::new(&module);
    for node in module.nodes() {
        let operands = rewriter.enter(node)?;
        let results = rewriter.apply_all(node.op.clone(), &operands)?;
        rewriter.set_results(node, &results);
    }
    let new = rewriter.get(y)?;
    rewriter.set(y, new);
    rewriter.keep_taps()?;
    let copy = CleanUp.run(&rewriter.finish()?.rewrite(|_, _, _| Ok(None))?, &mut Vec::new())?;
    let parsed = ir::parse(&copy.to_string(), |_, _| None)?;

    let (input, mut observed) = (Tensor::from_fn(&declared.fixed_shape().unwrap(), |_| 3.0), 0);
    let mut interpreter = Interpreter::new(&parsed).rounding().keeping_weights();
    let output =
        interpreter.run_observed(std::slice::from_ref(&input), |_: &Node, _: &[Tensor]| observed += 1)?.remove(0);
    interpreter.rewind();
    assert_eq!(interpreter.run(&[input])?, [Tensor::new(&[1, 2, 4], vec![4.0; 8])?]);
    assert_eq!((output.shape().len(), output.values()[0], output.peak()), (3, 4.0, 4.0));
    assert!(observed > 0 && output.relative_error(&output) == 0.0 && parsed.inputs().len() == 1);
    Ok(())
}

#[test]
fn every_op_can_be_spelled() {
    let attention @ Attention { heads, scale, mask, .. } = Attention::new(2, 0.5, Mask::Causal);
    assert_eq!((heads, scale, mask, attention.probabilities.len()), (2, 0.5, Mask::Causal, 0));
    let cache @ Cache { layer, part, heads, .. } =
        Cache::new(1, CachePart::Key, 2, Some(Dim::symbol("past") + &1.into()));
    assert_eq!((layer, heads, cache.past(&1.into()), cache.length.is_some()), (1, 2, Some("past"), true));
    match part {
        CachePart::Key | CachePart::Value => assert_ne!(Mask::None, Mask::Additive),
    }
    use Binary::{Add, Div, Equal, LessEqual, Max, Min, Mul, Sub};
    let mut ops = vec![
        Op::Constant(Constant::scalar(Mask::HIDDEN, DType::F32)),
        Op::Range { start: 0.into(), length: 1.into(), dtype: DType::I32 },
        Op::Cast(DType::F32),
        Op::Reshape(shape![1]),
        Op::Transpose(vec![0]),
        Op::Split { axis: 0, sizes: vec![1] },
        Op::Concat { axis: 0 },
        Op::ReflectPad { before: 1, after: 1 },
        Op::Scatter { axis: 0 },
        Op::Softmax { axis: 0 },
        Op::Conv { stride: 1, padding: 0 },
        Op::LayerNorm { axis: 0, epsilon: 1e-5 },
        Op::Attention(attention),
        Op::Cache(cache),
        Op::Dequantize(Encoding::Affine),
    ];
    ops.extend([Op::Gather, Op::Select, Op::MatMul, Op::Einsum, Op::Linear, Op::Gelu]);
    ops.extend([Reduction::Max, Reduction::Mean].map(|kind| Op::Reduce { kind, axis: 0 }));
    ops.extend([Unary::Erf, Unary::Log, Unary::Sqrt].map(Op::Unary));
    ops.extend([Add, Sub, Mul, Div, Max, Min, Equal, LessEqual].map(Op::Binary));
    assert_eq!(ops.iter().map(Op::name).collect::<std::collections::HashSet<_>>().len(), 33);
}

#[test]
fn files() -> ir::Result<()> {
    let (ramp, mut contents) = (Constant::lazy("file", "ramp", &[2, 2], Ramp), Contents::default());
    assert!(contents.is_empty() && contents.find(&ramp).is_none());
    contents.push_bytes(b"a");
    contents.align(4);
    assert_eq!((contents.push_constant(&ramp), contents.store(&ramp, 64)), (4, 4));
    contents
        .push_encoded(&ramp, 2, |values, out| out.iter_mut().zip(values).for_each(|(out, value)| *out = *value as u8));
    let last: Block = contents.blocks().last().unwrap();
    assert_eq!((last.offset(), last.bytes(&mut Vec::new())?, contents.len()), (20, &[0, 1, 1, 2][..], 24));

    let (mut files, mut more) = (Files::default(), Files::default());
    files.add("bytes", vec![1_u8]);
    more.add("text", String::from("a"));
    more.link("link", "text");
    files.extend(more);
    assert!(matches!(files.iter().collect::<Vec<_>>()[..], [("bytes", File::Own(_)), _, (_, File::SameAs(_))]));
    assert_eq!(files.get("link").unwrap().to_vec()?, b"a");
    Ok(())
}

/// Writes each module's text, and takes what ONNX takes.
struct Text;

impl Emitter for Text {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        Onnx::new("").takes(module, node)
    }

    fn emit(&self, units: &[Unit], _: &[(String, String)], files: &mut Files) -> ir::Result<()> {
        units.iter().for_each(|Unit { stem, module, .. }| files.add(stem, module.to_string()));
        Ok(())
    }
}

struct Remark;

impl Pass for Remark {
    fn name(&self) -> &str {
        "remark"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> ir::Result<Module> {
        let Note { scope, decision, reason, .. } = Note::new("scope", "decision", "reason");
        notes.push(Note::new(&scope, &decision, &reason));
        Ok(module.clone())
    }
}

struct Mine;

impl Target for Mine {
    fn format(&self) -> &str {
        "text"
    }

    fn consumer(&self) -> &str {
        "reader"
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "mine"]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> wgc::Result<Plan> {
        let mut recipe = Recipe::new(settings, Precision::F32, false);
        (recipe.computes_in_f32, recipe.optimize_ane, recipe.fold_layer_norm) = (true, false, true);
        let _: (Vec<Arc<dyn Pass>>, DType, &Option<String>) =
            (recipe.passes(), recipe.precision.dtype(), &recipe.quantization);
        let mut plan = Plan::new(recipe, "Read");

        let mut front = Signature::new("front", checkpoint, 1);
        let samples = front.take("samples", DType::F32, shape![AUDIO_POSITIONS * 320], Signal::Samples)?;
        let mel = whisper::spectrogram(&mut front, samples, 80)?;
        front.give("mel", mel, DType::F32, Signal::Mel)?;
        plan.add_exact(Text, vec![front.finish("front")?]);

        let mut cross = Signature::new("cross", checkpoint, Dim::symbol("batch"));
        let mel = cross.mel("mel", DType::F16, Layout::ChannelsFirst)?;
        let audio = checkpoint.encode(&mut cross, mel)?;
        let [key, _] = checkpoint.cross_keys_and_values(&mut cross, audio)?[0];
        let stored = CacheLayout::TransposedHeads.store(&mut cross, key, 1)?;
        cross.give("key", stored, DType::F32, Signal::OutputOf("key".into()))?;

        let mut step = Signature::new("step", checkpoint, 1);
        let tokens = step.take("token", DType::I32, shape![1, 1], Signal::Tokens)?;
        let positions = step.take("position", DType::I32, shape![1], Signal::FirstThen(0.0, 0.0))?;
        let mut run = Decoding::new(tokens, positions, step.audio("audio", DType::F32, Layout::Rows)?);
        (run.cache_length, run.mask, run.alignment_heads) = (Some(224.into()), None, plan.add_side_files(checkpoint)?);
        let _: [Value; 3] = [run.tokens, run.positions, run.audio];
        let Decoded { logits, alignment, .. } = checkpoint.decode(&mut step, &run)?;
        assert!(alignment.is_some());
        step.give("logits", logits, DType::F32, Signal::Logits)?;
        let mut step: Graph = step.finish("step")?;
        let ports = |cache: &Cache| {
            let name = cache.length.is_some().then(|| cache.part.to_string());
            let CachePorts { input, output, layout, .. } = CachePorts::new(name, None, CacheLayout::Heads);
            CachePorts::new(input, output, layout)
        };
        let _ = [CacheUpdate::Grow, CacheUpdate::Blend("mask")].map(|_| CacheLayout::ChannelsFirst);
        let CachePolicy { update, dtype, ports, .. } = CachePolicy::new(CacheUpdate::Scatter, DType::F32, &ports);
        step.module = expose_caches(&step.module, &CachePolicy::new(update, dtype, ports))?;
        let signals: &HashMap<String, Signal> = &step.signals;
        assert_eq!((&*step.stem, &signals["audio"]), ("step", &Signal::Audio(Layout::Rows)));

        plan.add(Text, [Graph::encoder(checkpoint, "encoder", ["mel", "audio"], 1)?, cross.finish("cross")?, step]);
        plan.graphs_mut().for_each(|graph| graph.passes.push(Arc::new(Remark)));
        let Group { emitter, graphs, .. } = &plan.groups[0];
        emitter.emit(&[Unit::new("extra", graphs[0].module.clone())], &[], &mut plan.files)?;
        plan.stored_model = Some(checkpoint.map_weights(|_, weight| weight.clone())?);
        plan.usage += " it.";
        plan.warnings = vec![plan.recipe.precision.to_string()];
        plan.rivals.push(".old".into());
        Ok(plan)
    }
}

#[test]
fn a_target_of_ones_own() -> wgc::Result<()> {
    let folder = Folder::new();
    let mut settings = Settings::new("m");
    (settings.name, settings.ggml_stem, settings.precision) = ("n".into(), None, Some(Precision::F16));
    (settings.optimize_ane, settings.fold_layer_norm, settings.audio_ctx) = (None, Some(true), Some(AUDIO_POSITIONS));
    (settings.encoder_only, settings.compiled_only) = (false, true);
    for mode in Mine.quantizations() {
        settings.quantization = Some(mode.to_string());
        let compiled: Compiled = wgc::compile(&wgc::open(folder.model())?, &Mine, &settings)?;
        assert_eq!((compiled.usage(), compiled.warnings()), ("Read it.", &["f16".to_owned()][..]));
        let written: Vec<PathBuf> = compiled.write(folder.path("out"))?;
        assert!(written.contains(&folder.path("out/step")) && compiled.files().get("extra").is_some());
        let step = std::fs::read_to_string(folder.path("out/step")).unwrap();
        assert_eq!(step.contains("dequantize"), *mode == "int8");
    }
    Ok(())
}

#[test]
fn the_built_in_targets_and_emitters() -> wgc::Result<()> {
    let each: [&dyn Target; 9] = [
        &targets::CoreMlWhisperCpp,
        &targets::CoreMlWhisperCoreMl,
        &targets::CoreMlWhisperKit,
        &targets::OpenVinoWhisperCpp,
        &targets::OpenVinoGenAi,
        &targets::MiGraphXWhisperMgx,
        &targets::MiGraphXAmdExample,
        &targets::OnnxOptimum,
        &targets::GgmlWhisperCpp,
    ];
    let all: Vec<Box<dyn Target>> = targets::all();
    for target in each {
        assert!(all.iter().any(|other| (other.format(), other.consumer()) == (target.format(), target.consumer())));
        assert!(target.quantizations().iter().any(|mode| ["int8", "q8_0"].contains(mode)));
    }

    let folder = Folder::new();
    let cases: Vec<Case> = suite::cases()?;
    assert!(cases.iter().all(|case| case.inputs.len() == case.module.inputs().len() && case.tolerance > 0.0));
    let echo = |case: &Case, _: &Path| -> Outcome { Ok(Some(case.expected.clone())) };
    assert_eq!(suite::check_with(&OpenVino::stateful(), &folder.path("suite"), echo)?, [""; 0]);
    for emitter in
        [&Text as &dyn Emitter, &OpenVino::portable(), &CoreMl::default().bundle_stem("b").compiled_only(true)]
    {
        assert!(suite::check(emitter)?.contains(&"state".to_owned()));
    }
    Ok(())
}

#[test]
fn what_a_checkpoint_tells() -> wgc::Result<()> {
    let folder = Folder::new();
    let checkpoint = wgc::open_adapter(folder.model(), "unused")?.with_audio_positions(50).unwrap();
    let dimensions @ Dimensions { mels, width, vocabulary, encoder, decoder, .. } = *checkpoint.dimensions();
    let Stack { layers, heads, hidden, positions, .. } = encoder;
    assert_eq!([mels, width, vocabulary, layers, heads, hidden, positions], [80, WIDTH, TOKENS, 1, 1, 4 * WIDTH, 50]);
    assert!(decoder.is_some() && checkpoint.untied_output().is_none());
    assert!(dimensions.tensors().all(|(name, shape)| checkpoint.weight(&name).unwrap().shape() == shape));
    assert_eq!(checkpoint.weights().count(), dimensions.tensors().count());

    let provenance @ Provenance { container, dtypes, weight_files, side_files, warnings, .. } = checkpoint.provenance();
    assert_eq!(
        (&**container, &dtypes[..], &weight_files[..]),
        ("safetensors", &["f32".into()][..], &[folder.model()][..])
    );
    assert!(side_files.is_empty() && warnings.is_empty() && provenance.side_file("config.json").is_none());

    let vocabulary: &Vocabulary = checkpoint.vocabulary()?;
    let merges: &[Merge] = vocabulary.merges();
    assert!(vocabulary.is_assumed() && merges[0] == (b" ".to_vec(), b"t".to_vec()));
    assert_eq!(vocabulary.decode(&[vocabulary.id(" the").unwrap()]), " the");
    let token @ Token { bytes, kind, .. } = &vocabulary.tokens()[50_257];
    assert!(token.is_added() && token.is_special() && bytes == b"<|endoftext|>");
    assert!(![TokenKind::Ordinary, TokenKind::Added, TokenKind::Unnamed].contains(kind) && *kind == TokenKind::Special);
    let special: &SpecialTokens = vocabulary.special();
    assert_eq!(special.prompt(special.language("de")), [special.start_of_transcript, 50_261, 50_359, 50_363]);
    let optional = [special.translate, special.transcribe, special.previous, special.no_speech, special.no_timestamps];
    assert_eq!(optional, [50_358, 50_359, 50_361, 50_362, 50_363].map(Some));
    assert_eq!(
        (special.end_of_text, &special.languages[0], special.multilingual),
        (50_257, &("en".into(), 50_259), true)
    );
    assert_eq!(Vocabulary::standard(51_866)?.tokens().len(), 51_866);
    Ok(())
}

fn variant(error: Error) -> String {
    let at = |name: &str, _: &PathBuf, _: &dyn Display| name.to_owned();
    match error {
        Error::Input(InputError::Io { path, source, .. }) => at("io", &path, &source.kind()),
        Error::Input(InputError::Damaged { path, cause, .. }) => at("damaged", &path, &cause),
        Error::Input(InputError::Unsupported { path, reason, .. }) => at("unsupported", &path, &reason),
        Error::Input(InputError::Model { path, source, .. }) => at("model", &path, &source),
        Error::Input(InputError::Base { path, source, .. }) => at("base", &path, &source),
        Error::Model(whisper::Error::Misshapen { tensor, found, expected, .. }) => {
            format!("{tensor} {found:?} {expected}")
        }
        Error::Model(
            whisper::Error::Missing(text) | whisper::Error::SideFile(text) | whisper::Error::Unsupported(text),
        ) => text,
        Error::Ir(ir::Error::Malformed(text) | ir::Error::Unsupported(text)) => text,
        Error::Ir(ir::Error::Weight { file, tensor, fault, .. }) => match fault {
            WeightFault::Unreadable(cause) => cause.to_string(),
            WeightFault::NotFinite(value) | WeightFault::TooLargeForF16(value) => format!("{file} {tensor} {value}"),
            other => other.to_string(),
        },
        Error::Pass { pass, module, source, .. } => format!("{pass} {module} {source}"),
        Error::Settings(text) => at("settings", &PathBuf::new(), &text),
        Error::Refused(text) => at("refused", &PathBuf::new(), &text),
        Error::Write { path, source, .. } => at("write", &path, &source.kind()),
        other => other.to_string(),
    }
}

#[test]
fn errors_keep_their_variants() {
    let folder = Folder::new();
    std::fs::write(folder.path("empty"), "").unwrap();
    std::fs::write(folder.path("text"), "words").unwrap();
    let opened = ["absent", "empty", "text"].map(|name| variant(wgc::open(folder.path(name)).err().unwrap()));
    assert_eq!(opened, ["io", "damaged", "unsupported"]);

    let (checkpoint, mut settings) = (wgc::open(folder.model()).unwrap(), Settings::new("m"));
    let compile = |settings: &Settings| wgc::compile(&checkpoint, &targets::OpenVinoWhisperCpp, settings);
    let compiled = compile(&settings).unwrap();
    assert_eq!(
        ["text", "text/below"].map(|name| variant(compiled.write(folder.path(name)).unwrap_err())),
        ["refused", "write"]
    );
    settings.audio_ctx = Some(AUDIO_POSITIONS + 1);
    assert_eq!(variant(compile(&settings).err().unwrap()), "refused");
    settings.quantization = Some("q4_0".into());
    assert_eq!(variant(compile(&settings).err().unwrap()), "settings");
    let huge = Constant::lazy("file", "ramp", &[1, 70_000], Ramp).cast(DType::F16);
    assert_eq!(variant(huge.to_vec().unwrap_err().into()), "file ramp 69999");
}
