//! Output is whole or absent, and nothing of the user's is lost.

use crate::support::{AUDIO, MANIFEST, MODEL, Sandbox, miniature, multilingual};

const LATE_TENSOR: &str = "decoder.layers.1.fc2.weight";

fn damage(sandbox: &Sandbox, value: f32) {
    sandbox.save("bad/mini.safetensors", &miniature(1), |name, values| {
        if name == LATE_TENSOR {
            values[values.len() - 1] = value;
        }
    });
}

#[test]
fn a_bad_weight_leaves_earlier_output_untouched() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("compile {MODEL} -o coreml"));
    let (names, before) = (sandbox.list("coreml"), sandbox.tree("coreml"));
    for (value, cause) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "not finite"), (-7e4, "--precision f32")] {
        damage(&sandbox, value);
        sandbox.fail("compile bad/mini.safetensors -o coreml", 1, &["mini.safetensors", LATE_TENSOR, cause]);
        assert!(sandbox.list("coreml") == names && sandbox.tree("coreml") == before);
    }
    sandbox.succeed("compile bad/mini.safetensors -o coreml --precision f32");
    assert!(sandbox.list("coreml") == names && sandbox.tree("coreml") != before);
}

#[test]
fn a_failure_leaves_no_new_folder() {
    let sandbox = Sandbox::new();
    damage(&sandbox, f32::NAN);
    for options in ["-o migraphx", "-o coreml --quantize palette4", "-o migraphx --quantize int4"] {
        sandbox.fail(&format!("compile bad/mini.safetensors {options} --out-dir new/deep"), 1, &[LATE_TENSOR]);
        assert_eq!(sandbox.list("."), ["bad", "clip.wav", MODEL]);
    }
}

#[test]
fn other_files_are_left_alone_and_a_stale_cache_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("out/notes.txt", "mine");
    sandbox.write("out/encoder_model.mxr", "stale");
    let run = sandbox.succeed(&format!("compile {MODEL} -o migraphx --out-dir out"));
    assert_eq!(sandbox.tree("out")["/notes.txt"], b"mine");
    assert!(run.stderr.contains("encoder_model.mxr") && run.stderr.lines().count() == 1, "{}", run.stderr);
}

#[test]
fn the_input_and_the_users_folders_are_never_replaced() {
    let sandbox = Sandbox::new();
    for input in ["out/ggml-x-encoder-openvino.bin", "out/coreml-encoder-x.mlpackage/model.safetensors"] {
        sandbox.save(input, &miniature(0), |_, _| {});
        let before = sandbox.tree("out");
        sandbox.fail(
            &format!("compile {input} -o coreml,openvino --name x --out-dir out/../out --force"),
            1,
            &["being compiled"],
        );
        assert!(sandbox.tree("out") == before);
    }
    sandbox.write("other/encoder_model.onnx/notes.txt", "mine");
    sandbox.fail(&format!("compile {MODEL} -o migraphx --out-dir other"), 1, &["this is a folder"]);
}

#[test]
fn the_bytes_depend_only_on_the_weights_and_the_settings() {
    let sandbox = Sandbox::new();
    sandbox.save("elsewhere/mini/model.safetensors", &miniature(0), |_, _| {});
    sandbox.succeed(&format!("compile {MODEL} -o coreml,migraphx --quantize palette6,int4 --out-dir together"));
    sandbox.succeed("compile elsewhere/mini -o coreml --quantize palette6 --out-dir apart");
    sandbox.succeed("compile elsewhere/mini -o migraphx --quantize int4 --out-dir apart");
    assert!(sandbox.tree("together") == sandbox.tree("apart"));
}

#[test]
fn the_library_writes_in_parallel_what_one_thread_computes_in_order() {
    let sandbox = Sandbox::new();
    let checkpoint = wgc::open(sandbox.path(MODEL)).unwrap();
    let compiled = wgc::compile(&checkpoint, &wgc::targets::CoreMlWhisperCpp, &wgc::Settings::new("mini")).unwrap();
    assert_eq!(compiled.write(sandbox.path("out")).unwrap().len(), 4);
    for (path, bytes) in sandbox.tree("out").into_iter().filter(|(path, _)| !path.ends_with(MANIFEST)) {
        assert!(compiled.files().get(&path[1..]).unwrap().to_vec().unwrap() == bytes, "{path}");
    }
}

/// A limit on the size of files stands in for a full disk.
#[cfg(unix)]
#[test]
fn a_failed_write_leaves_nothing_partial() {
    let sandbox = Sandbox::new();
    let script = format!("trap '' XFSZ; ulimit -f 200; exec \"$0\" compile {MODEL} -o migraphx");
    let mut shell = std::process::Command::new("sh");
    let output =
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_wgc")]).current_dir(sandbox.path(".")).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("migraphx/weights.onnx_data: cannot be written"),
        "{output:?}"
    );
    assert_eq!((output.status.code(), sandbox.list(".")), (Some(1), vec!["clip.wav".into(), MODEL.into()]));
}

#[test]
fn each_stale_file_that_a_consumer_prefers_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.save("m.safetensors", &multilingual(), |_, _| {});
    for (target, stale) in [
        ("coreml --for whisperkit", "TextDecoderContextPrefill.mlmodelc"),
        ("openvino --for genai", "openvino_decoder_with_past_model.xml"),
        ("onnx", "decoder_model_merged_quantized.onnx"),
        ("onnx", "onnx/old/tiny-decoder_merged.onnx"),
    ] {
        sandbox.write(&format!("out/{stale}"), "stale");
        let warnings = sandbox.succeed(&format!("compile m.safetensors -o {target} --out-dir out")).stderr;
        assert!(warnings.contains(&format!("{stale} is from earlier")), "{warnings}");
    }
}

#[test]
fn a_lone_file_compiles_into_its_own_folder_twice() {
    let sandbox = Sandbox::new();
    sandbox.save("m/model.safetensors", &multilingual(), |_, _| {});
    sandbox.succeed("compile m/model.safetensors -o onnx --out-dir m");
    let first = sandbox.tree("m");
    sandbox.succeed("compile m/model.safetensors -o onnx --out-dir m");
    assert!(sandbox.tree("m") == first);
}

#[test]
fn a_report_replaces_only_an_earlier_one() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("compile {MODEL} -o openvino --out-dir out"));
    let (before, verify) = (sandbox.tree("out"), format!("verify {MODEL} -o openvino {AUDIO} --out-dir out --report"));
    sandbox.fail(&format!("{verify} out/ggml-mini-encoder-openvino.xml"), 1, &["no report of wgc's"]);
    assert!(sandbox.tree("out") == before);
    (0..2).for_each(|_| _ = sandbox.succeed(&format!("{verify} page.html")));
}

#[test]
fn runs_into_one_folder_take_turns() {
    let sandbox = Sandbox::new();
    let checkpoint = wgc::open(sandbox.path(MODEL)).unwrap();
    let outputs = [wgc::Precision::F16, wgc::Precision::F32].map(|precision| {
        let mut settings = wgc::Settings::new("mini");
        settings.precision = Some(precision);
        let compiled = wgc::compile(&checkpoint, &wgc::targets::MiGraphXWhisperMgx, &settings).unwrap();
        compiled.write(sandbox.path("alone")).unwrap();
        (compiled, sandbox.tree("alone"))
    });

    let lock = std::fs::File::create(sandbox.path("alone/.wgc-lock")).unwrap();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| outputs[0].0.write(sandbox.path("alone")).unwrap());
        for _ in 0..20 {
            let racers = outputs.each_ref().map(|(compiled, _)| scope.spawn(|| compiled.write(sandbox.path("both"))));
            assert!(racers.into_iter().all(|racer| racer.join().unwrap().is_ok()));
            assert!(outputs.iter().any(|(_, alone)| *alone == sandbox.tree("both")));
        }
        assert!(!waiting.is_finished());
        drop(lock);
    });
    assert!(sandbox.tree("alone") == outputs[0].1);
}

#[test]
fn the_next_run_finishes_or_clears_what_a_killed_one_left() {
    let sandbox = Sandbox::new();
    let moving = [("old/a.xml", "old"), ("new/a.xml", "new"), ("new/a.bin", "new"), ("../a.bin", "old")];
    moving.iter().for_each(|(name, text)| sandbox.write(&format!("moving/.wgc-work/{name}"), text));
    [".wgc-lock", ".wgc-work/partial/a.xml"].iter().for_each(|name| sandbox.write(&format!("writing/{name}"), ""));

    let written = ["ggml-mini-encoder-openvino.bin", "ggml-mini-encoder-openvino.xml"];
    for (folder, recovered) in [("moving", &["a.bin", "a.xml"][..]), ("writing", &[])] {
        sandbox.succeed(&format!("compile {MODEL} -o openvino --out-dir {folder}"));
        assert_eq!(sandbox.list(folder), [recovered, &written].concat());
        assert!(recovered.iter().all(|name| sandbox.tree(folder)[&format!("/{name}")] == b"new"));
    }
}
