use wgc_codecs::openai::name as openai_name;

use crate::pickler::*;
use crate::*;

/// OpenAI's wrapper, with a trainer's state beside it.
fn training_checkpoint(saver: &mut Saver) -> Pickled {
    let moment = saver.tensor(&random("moment", &[8, 8]));
    dict([
        ("dims", dict([("n_audio_head", integer(4)), ("n_text_head", integer(2))])),
        ("model_state_dict", dict(saver.items(&renamed(&model(), openai_name)))),
        ("optimizer", dict([("exp_avg", moment.clone())])),
        ("param_shapes", dict([("encoder.conv1.weight", call("torch.Size", [tuple([integer(8)])]))])),
        ("heads", call("torch._utils._rebuild_sparse_tensor", [moment])),
        ("arguments", instance("argparse.Namespace", dict([("rate", b"G\0\0\0\0\0\0\0\0".to_vec())]))),
    ])
}

#[test]
fn both_containers_give_the_weights_among_training_state() {
    let mut saver = Saver::default();
    let object = training_checkpoint(&mut saver);
    for file in [saver.zip(&object), saver.legacy(&object)] {
        let checkpoint = Folder::empty().put("a", file).open("a").unwrap();
        assert_eq!(weights_of(&checkpoint), model());
        assert_eq!((checkpoint.dimensions().encoder.heads, checkpoint.provenance().warnings.len()), (4, 0));
    }
}

#[test]
fn a_whole_saved_module_gives_its_parameters() {
    fn module(saver: &mut Saver, weights: Weights) -> Pickled {
        let (mut parameters, mut children) = (Vec::new(), BTreeMap::<String, Weights>::new());
        for (name, tensor) in weights {
            match name.split_once('.') {
                Some((child, rest)) => drop(children.entry(child.into()).or_default().insert(rest.into(), tensor)),
                None => parameters.push((name, call("torch._utils._rebuild_parameter", [saver.tensor(&tensor)]))),
            }
        }
        let children = dict(children.into_iter().map(|(name, weights)| (name, module(saver, weights))));
        instance("train.Layer", dict([("_parameters", dict(parameters)), ("_modules", children)]))
    }
    let mut saver = Saver::default();
    let object = module(&mut saver, model());
    assert_eq!(Folder::with_config().put("a", saver.zip(&object)).weights("a"), model());
}

#[test]
fn views_of_any_order_give_their_values() {
    for (orders, gap) in
        [([&[0][..], &[1, 0], &[2, 0, 1]], 0), ([&[0], &[0, 1], &[1, 2, 0]], 2), ([&[0], &[1, 0], &[0, 2, 1]], 3)]
    {
        // The embedding takes more than one band.
        let (mut saver, mut weights) = (Saver::default(), model());
        weights.insert(EMBEDDING.into(), random(EMBEDDING, &[70_000, 8]));
        let object = dict(
            weights.iter().map(|(name, tensor)| (name, saver.scattered(tensor, orders[tensor.shape.len() - 1], gap))),
        );
        let checkpoint = Folder::with_config().put("a", saver.zip(&object)).open("a").unwrap();
        assert!(weights_of(&checkpoint) == weights);
        let across = checkpoint.weight(EMBEDDING).unwrap().rows(65_530..65_550).unwrap();
        assert_eq!(across.to_vec().unwrap(), weights[EMBEDDING].values[65_530 * 8..65_550 * 8]);
    }
}

#[test]
fn a_model_held_under_two_names_is_one_model() {
    let mut saver = Saver::default();
    let items = saver.items(&model());
    let embedding = items.iter().find(|(name, _)| name == EMBEDDING).unwrap().1.clone();
    let encoder = items.iter().filter(|(name, _)| name.starts_with("encoder.")).cloned();
    let object = dict([("alias", dict(encoder)), ("model", dict(items)), (OUTPUT, embedding)]);
    assert_eq!(Folder::with_config().put("a", saver.zip(&object)).weights("a"), model());
}

#[test]
fn a_weight_that_is_no_plain_view_is_refused() {
    let (mut saver, mut others, name) = (Saver::default(), model(), "encoder.layers.1.fc2.weight");
    others.remove(name);
    let others = saver.items(&others);
    saver.storages.push(vec![0.0; 256]);
    for (weight, word) in [
        (call("os.system", [text("echo")]), "calls os.system"),
        (saver.view(1, &[8, 32], &[32, 1]), "lacks data"),
        (saver.view(0, &[8, 32], &[1 << 62, 1]), "lacks data"),
        (saver.view(0, &[8, 32], &[0, 1]), "repeats"),
        (saver.view(0, &[1 << 20, 1 << 20], &[0, 0]), "limit"),
    ] {
        let object = dict(others.iter().cloned().chain([(name.into(), weight)]));
        Folder::with_config().put("a", saver.zip(&object)).assert_refused("a", &[name, word]);
    }
}

#[test]
fn pickles_built_to_exhaust_the_reader_are_refused() {
    let deep = [b"N".to_vec(), vec![0x85; 100_000]].concat();
    // Each level holds the one before twice, which would make 2⁶⁰ paths.
    let doubling = [b"N".to_vec(), b"q\0h\0\x86".repeat(60)].concat();
    let cycle = b"]q\0h\0a".to_vec();
    let long = b"(".repeat(1_000_001);
    let claim = b"X\xff\xff\xff\x7f".to_vec();
    for (object, word) in [
        (deep, "nesting"),
        (doubling, "not a Whisper"),
        (cycle, "not a Whisper"),
        (long, "items"),
        (claim, "truncated"),
    ] {
        Folder::empty().put("a", Saver::default().zip(&object)).assert_refused("a", &[word]);
    }
}

#[test]
fn other_zip_files_say_what_they_are() {
    for (member, word) in [("a.npy", "NumPy header"), ("a/constants.pkl", "TorchScript"), ("a/model.pt", "Unpack")] {
        Folder::empty().put("a", zip([(member.into(), Vec::new())])).assert_refused("a", &[word]);
    }
}

#[test]
fn damaged_files_end_cleanly() {
    let mut saver = Saver::default();
    let object = training_checkpoint(&mut saver);
    for file in [saver.zip(&object), saver.legacy(&object)] {
        Folder::empty().put("a", file).assert_survives_damage("a");
    }
}
