//! Output is whole or absent, and nothing of the user's is lost.

use crate::support::{MODEL, Sandbox, miniature};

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
        assert_eq!(sandbox.list("."), ["bad", MODEL]);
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
            &format!("compile {input} -o coreml,openvino --name x --out-dir out/../out"),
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
    for (path, bytes) in sandbox.tree("out") {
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
    assert_eq!((output.status.code(), sandbox.list(".")), (Some(1), vec![MODEL.into()]));
}
