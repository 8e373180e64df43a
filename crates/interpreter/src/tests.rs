use wgc_ir::{Binary, Builder, Cache, CachePart, Constant, DType, Dim, Op, TensorType};

use super::*;

/// Adds twice the audio, which is cached, to each row so far.
fn cached_sum() -> Module {
    let mut builder = Builder::new("cached_sum");
    let [audio, row] = ["audio", "row"].map(|name| builder.input(name, TensorType::new(DType::F32, [1, 1, 2])));
    let at = builder.input("at", TensorType::new(DType::I32, [1]));
    let doubled = builder.binary_scalar(Binary::Mul, audio, 2.0).unwrap();
    let doubled = builder.apply(Op::Cache(Cache::new(0, CachePart::Key, 1, None)), &[doubled]).unwrap();
    let grown = Some(Dim::symbol("past") + &1.into());
    let rows = builder.apply(Op::Cache(Cache::new(0, CachePart::Key, 1, grown)), &[row, at]).unwrap();
    let sums = builder.binary(Binary::Add, rows, doubled).unwrap();
    builder.output("sums", sums);
    builder.finish().unwrap()
}

/// One that reads each weight when it is used, and one that keeps them.
fn sessions(module: &Module) -> [Session; 2] {
    [false, true].map(|keeps_weights| {
        Session::new(Arc::new(Program::new(module.clone(), &Options { keeps_weights, ..Options::default() }).unwrap()))
    })
}

fn inputs(audio: f32, row: f32, at: f32) -> Vec<Tensor> {
    vec![Tensor::from_fn(&[1, 1, 2], |_| audio), Tensor::from_fn(&[1, 1, 2], |_| row), Tensor::from_fn(&[1], |_| at)]
}

#[test]
fn each_clip_gets_its_own_result() {
    let module = cached_sum();
    for mut session in sessions(&module) {
        let mut run = |inputs: Vec<Tensor>| session.run(inputs, &mut |_, _| {}).unwrap()[0].values().to_vec();
        assert_eq!(run(inputs(10.0, 1.0, 0.0)), [21.0; 2]);
        assert_eq!(run(inputs(10.0, 2.0, 1.0)), [21.0, 21.0, 22.0, 22.0]);
        assert_eq!(run(inputs(50.0, 3.0, 0.0)), [103.0; 2]);
    }
}

#[test]
fn a_clone_goes_its_own_way_and_steady_work_is_done_once() {
    let mut session = Session::new(Arc::new(Program::new(cached_sum(), &Options::default()).unwrap()));
    let mut products = 0;
    let mut count = |node: &Node, _: &[Tensor]| products += usize::from(node.op.name() == "mul");
    session.run(inputs(10.0, 1.0, 0.0), &mut count).unwrap();
    for row in [2.0, 3.0] {
        let sums = session.clone().run(inputs(10.0, row, 1.0), &mut count).unwrap();
        assert_eq!(sums[0].values(), [21.0, 21.0, 20.0 + row, 20.0 + row]);
    }
    assert_eq!(products, 1);
}

#[test]
fn thin_products_and_narrow_weights_give_the_plain_sums() {
    use wgc_ir::{Builder, Constant, DType, Op, TensorType};
    let (outputs, width) = (7, 37);
    for (rows, step) in [(1, 0.25), (5, 0.25), (5, 0.1), (thin::MAX_ROWS + 1, 0.25)] {
        let weights = Tensor::from_fn(&[outputs, width], |index| (index % 11) as f32 * step - 1.0);
        let x = Tensor::from_fn(&[rows, width], |index| (index % 5) as f32);
        let mut builder = Builder::new("product");
        let input = builder.input("x", TensorType::new(DType::F32, [rows, width]));
        let matrix =
            builder.constant(Constant::literal(DType::F32, weights.shape(), weights.values().to_vec()).unwrap());
        let bias = builder
            .constant(Constant::literal(DType::F32, &[outputs], (0..outputs).map(|index| index as f32)).unwrap());
        let y = builder.apply(Op::Linear, &[input, matrix, bias]).unwrap();
        builder.output("y", y);
        let module = builder.finish().unwrap();
        let expected = Tensor::from_fn(&[rows, outputs], |index| {
            let (x, weights) =
                (&x.values()[index / outputs * width..][..width], &weights.values()[index % outputs * width..]);
            x.iter().zip(weights).map(|(x, weight)| x * weight).sum::<f32>() + (index % outputs) as f32
        });
        for mut session in sessions(&module) {
            assert!(session.run(vec![x.clone()], &mut |_, _| {}).unwrap()[0].relative_error(&expected) < 1e-6);
        }
    }
}

#[test]
fn gradients_agree_with_finite_differences() -> Result<()> {
    let wave =
        |shape: &[usize], phase: f32| Tensor::from_fn(shape, |index| (phase + 0.7 * (index * index) as f32).sin());
    let mut builder = Builder::new("layer");
    let mel = builder.input("mel", TensorType::new(DType::F32, [1, 3, 8]));
    let mut weight = |shape: &[usize]| {
        Constant::literal(DType::F32, shape, wave(shape, 1.0).values().to_vec()).map(|each| builder.constant(each))
    };
    let [kernel, matrix, scale] = [weight(&[4, 3, 3])?, weight(&[4, 4])?, weight(&[4])?];
    let x = builder.apply(Op::Conv { stride: 2, padding: 1 }, &[mel, kernel])?;
    let x = builder.apply(Op::Gelu, &[x])?;
    let x = builder.transpose(x, &[0, 2, 1])?;
    let normed = builder.apply(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &[x, scale, scale])?;
    let key = builder.apply(Op::Linear, &[normed, matrix])?;
    let positions = builder.constant(Constant::literal(DType::I32, &[4], [0.0, 1.0, 2.0, 3.0])?);
    let how = wgc_ir::Attention::new(2, 0.7, wgc_ir::Mask::Causal);
    let attended = builder.apply(Op::Attention(how), &[normed, key, x, positions])?;
    let x = builder.binary(Binary::Add, x, attended)?;
    let x = builder.apply(Op::AveragePairs { axis: 1 }, &[x])?;
    let x = builder.apply(Op::RepeatTwice { axis: 1 }, &[x])?;
    builder.output("result", x);
    let (module, input, probe) = (builder.finish()?, wave(&[1, 3, 8], 0.3), wave(&[1, 4, 4], 2.0));

    let port = module.inputs()[0].value;
    let gradients = Tape::record(&module, std::slice::from_ref(&input))?.gradients(probe.clone(), &[port])?;
    let loss = |moved: usize, by: f32| {
        let moved =
            Tensor::from_fn(input.shape(), |index| input.values()[index] + if index == moved { by } else { 0.0 });
        let result = Interpreter::new(&module).run(&[moved]).unwrap().remove(0);
        result.values().iter().zip(probe.values()).map(|(a, b)| a * b).sum::<f32>()
    };
    let differences = Tensor::from_fn(input.shape(), |index| (loss(index, 2e-3) - loss(index, -2e-3)) / 4e-3);
    assert!(gradients[&port].relative_error(&differences) < 2e-3);
    Ok(())
}
