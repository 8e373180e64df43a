//! Models by name, against a mock of the Hub.
#![cfg(feature = "hub")]

mod mock;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use mock::{Fault, Hub, REPOSITORY};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;
use tempfile::TempDir;
use wgc_whisper::miniature;

const WEIGHTS: &str = "model.safetensors";

/// The tensors of a miniature model whose names pass `keep`.
fn safetensors(keep: impl Fn(&str) -> bool) -> Vec<u8> {
    let tensors =
        miniature::dimensions().tensors().map(|(id, shape)| (id.to_string(), shape)).filter(|(name, _)| keep(name));
    let zeros = vec![0; 1 << 20];
    let view =
        |shape: Vec<usize>| TensorView::new(Dtype::F16, shape.clone(), &zeros[..2 * shape.iter().product::<usize>()]);
    safetensors::serialize(tensors.map(|(name, shape)| (name, view(shape).unwrap())), None).unwrap()
}

struct User {
    hub: Hub,
    home: TempDir,
}

impl User {
    fn new() -> Self {
        let unneeded = ["pytorch_model.bin", "README.md", "onnx/encoder_model.onnx"].map(|name| (name, b"no".into()));
        let needed = [(WEIGHTS, safetensors(|_| true)), ("config.json", b"{}".into())];
        Self { hub: Hub::start(needed.into_iter().chain(unneeded)), home: TempDir::new().unwrap() }
    }

    fn command(&self, arguments: &str, variables: &[(&str, &str)]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgc"));
        // Windows cannot open a socket without this one.
        command.env_clear().envs(std::env::var_os("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)));
        command.env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.hub.endpoint).envs(variables.iter().copied());
        command.current_dir(&self.home).args(["compile", "-o", "openvino"]).args(arguments.split(' '));
        command
    }

    fn succeeds(&self, arguments: &str, variables: &[(&str, &str)]) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(arguments, variables).output().unwrap();
        let printed = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{}", printed[1]);
        printed
    }

    #[track_caller]
    fn fails(&self, arguments: &str, variables: &[(&str, &str)], cause: &str) {
        let Output { status, stderr, .. } = self.command(arguments, variables).output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        assert!(status.code() == Some(1) && message.contains(cause), "{status}: {message}");
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--openai--whisper-tiny").join(path)
    }

    fn snapshot(&self, file: &str) -> PathBuf {
        self.cached("snapshots").join("a".repeat(40)).join(file)
    }
}

const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

#[test]
fn only_the_needed_files_are_fetched_and_only_once() {
    let user = User::new();
    let [summary, progress] = user.succeeds("tiny --json", &[]);
    assert!(summary.contains(&"a".repeat(40)) && summary.contains(REPOSITORY), "{summary}");
    assert!(!progress.contains(['\r', '\x1b']), "{progress}");
    assert_eq!(user.hub.downloads(), ["config.json", WEIGHTS]);
    assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), "a".repeat(40));
    assert!(fs::read(user.snapshot(WEIGHTS)).unwrap() == user.hub.state().files[WEIGHTS]);

    user.succeeds(REPOSITORY, &[]);
    assert_eq!(user.hub.downloads(), [""; 0]);
}

#[test]
fn the_card_is_fetched_for_its_licence_when_one_is_written() {
    let user = User::new();
    user.hub.state().files.insert("README.md".into(), b"---\nlicense: mit\n---\n".into());
    user.succeeds("tiny --model-card", &[]);
    let card = fs::read_to_string(user.home.path().join("openvino/README.md")).unwrap();
    assert!(card.contains("license: \"mit\"") && card.contains(&format!("base_model: \"{REPOSITORY}\"")), "{card}");
}

#[test]
fn a_new_commit_fetches_only_what_changed() {
    let user = User::new();
    user.succeeds("tiny", &[]);
    user.hub.downloads();
    user.hub.state().revisions.insert("main", "b".repeat(40));
    user.hub.state().files.insert("config.json".into(), b"{ }".into());
    assert!(user.succeeds("tiny --json", &[])[0].contains(&"b".repeat(40)));
    assert_eq!(user.hub.downloads(), ["config.json"]);
    assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), "b".repeat(40));
}

#[test]
fn shards_in_a_subfolder_of_another_revision() {
    let user = User::new();
    let half = |name: &str| format!("{}.safetensors", &name[..7]);
    let map: BTreeMap<_, _> =
        miniature::dimensions().tensors().map(|(id, _)| (id.to_string(), half(&id.to_string()))).collect();
    user.hub.state().revisions.insert("refs/pr/1", "c".repeat(40));
    user.hub.state().files.extend([
        ("v2/model.safetensors.index.json".into(), json!({"weight_map": map}).to_string().into()),
        ("v2/encoder.safetensors".into(), safetensors(|name| name.starts_with("encoder"))),
        ("v2/decoder.safetensors".into(), safetensors(|name| name.starts_with("decoder"))),
    ]);
    user.succeeds("tiny --revision refs/pr/1 --subfolder v2/", &[]);
    assert_eq!(
        user.hub.downloads(),
        ["v2/decoder.safetensors", "v2/encoder.safetensors", "v2/model.safetensors.index.json"]
    );
    user.succeeds("tiny --revision refs/pr/1 --subfolder v2", OFFLINE);
    user.succeeds(&format!("tiny --revision {} --subfolder v2", "c".repeat(40)), OFFLINE);
    user.fails("tiny", OFFLINE, "HF_HUB_OFFLINE");
    assert_eq!(user.hub.state().log.len(), 0);
}

#[test]
fn a_cached_model_works_while_the_hub_is_down() {
    let (user, closed_port) = (User::new(), [("HF_ENDPOINT", "http://127.0.0.1:0")]);
    user.fails("tiny", &closed_port, "cannot be reached");
    user.succeeds("tiny", &[]);
    assert!(user.succeeds("tiny", &closed_port)[1].contains("cached"));
    user.hub.state().refusal = Some((503, ""));
    assert_eq!(user.succeeds("tiny --quiet", &[]), ["", ""]);
}

#[test]
fn each_refusal_has_its_own_message() {
    let (user, token) = (User::new(), [("HF_TOKEN", "hf_secret")]);
    user.fails("nobody/nothing", &token, "no such model on the Hub");
    user.fails("tiny --revision v9", &[], "no revision v9");
    user.fails("tiny --subfolder nowhere", &[], "nowhere/ has no weights");
    user.fails("tiny --revision ../up", &[], "not a name inside a repository");
    user.hub.state().refusal = Some((401, ""));
    user.fails("tiny", &[], "for a private model, set HF_TOKEN");
    user.fails("tiny", &token, "refused the token from HF_TOKEN");
    user.hub.state().refusal = Some((403, "GatedRepo"));
    user.fails("tiny", &token, &format!("Accept its terms at {}/{REPOSITORY}", user.hub.endpoint));
    assert!(!user.home.path().join("openvino").exists());
}

#[test]
fn a_missing_file_is_not_sought_on_the_hub() {
    let user = User::new();
    user.fails("models/tiny.safetensors", &[], "tiny.safetensors");
    assert_eq!(user.hub.state().log.len(), 0);
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_storage() {
    for (variables, expected) in [(&[][..], "Bearer saved"), (&[("HF_TOKEN", "given")], "Bearer given")] {
        let user = User::new();
        fs::write(user.home.path().join("token"), "\u{feff}saved\r\n").unwrap();
        user.succeeds("tiny", variables);
        let log = &user.hub.state().log;
        assert!(log.iter().any(|seen| seen.path.starts_with("/storage/")));
        for seen in log {
            let expected = (!seen.path.starts_with("/storage/")).then_some(expected);
            assert_eq!(seen.headers.get("authorization").map(String::as_str), expected, "{}", seen.path);
        }
    }
}

#[test]
fn a_cut_download_is_resumed_and_never_taken_for_whole() {
    let user = User::new();
    user.hub.state().fault = Some(Fault::CutForGood);
    user.fails("tiny", &[], "HTTP 503");
    user.hub.state().hiccups.clear();
    user.fails(&format!("tiny --revision {}", "a".repeat(40)), OFFLINE, "HF_HUB_OFFLINE");
    user.succeeds("tiny", &[]);
    let state = user.hub.state();
    assert_eq!(state.log.last().unwrap().headers["range"], format!("bytes={}-", state.files[WEIGHTS].len() / 2));
    assert!(fs::read(user.snapshot(WEIGHTS)).unwrap() == state.files[WEIGHTS]);
}

#[test]
fn a_download_goes_on_in_the_same_run_for_as_long_as_it_grows() {
    for fault in [Fault::Cut, Fault::CutOften] {
        let user = User::new();
        user.hub.state().fault = Some(fault);
        user.succeeds("tiny", &[]);
        let state = user.hub.state();
        let first_range = state.log.iter().find_map(|seen| seen.headers.get("range")).unwrap();
        assert_eq!(*first_range, format!("bytes={}-", state.files[WEIGHTS].len() / 2));
        assert!(fs::read(user.snapshot(WEIGHTS)).unwrap() == state.files[WEIGHTS]);
    }
}

#[test]
fn a_busy_hub_is_asked_again_but_not_for_ever() {
    let user = User::new();
    for (status, requests) in [(500, 6), (400, 1)] {
        user.hub.state().hiccups = [status; 20].into();
        user.fails("tiny", &[], &format!("HTTP {status}"));
        assert_eq!(20 - user.hub.state().hiccups.len(), requests);
    }
    // The listing, then a file's description, which is redirected, and then its content.
    user.hub.state().hiccups = [429, 408, 0, 502, 0, 0, 504].into();
    let [_, warnings] = user.succeeds("tiny", &[]);
    assert!(["429", "408", "502", "504"].iter().all(|status| warnings.contains(status)), "{warnings}");
}

#[test]
fn a_rate_limit_is_waited_out_or_named() {
    let user = User::new();
    user.hub.state().hiccups = [429].into();
    user.hub.state().rate_limit = Some(r#""api";r=0;t=3000"#);
    user.fails("tiny", &[], "too many requests from you (HTTP 429). Try again in 3001 s");
    user.hub.state().hiccups = [429].into();
    user.hub.state().rate_limit = Some(r#""a";r=9;t=900, "b"; r=0; t=1"#);
    assert!(user.succeeds("tiny", &[])[1].contains("Trying again in 2 s"));
}

#[test]
fn an_expired_token_does_not_block_a_public_model() {
    let (user, token) = (User::new(), [("HF_TOKEN", "hf_expired")]);
    assert!(user.succeeds("tiny", &token)[1].contains("fetched without it"));
    user.hub.state().refusal = Some((401, "RepoNotFound"));
    user.fails("someone/private", &token, "refused the token from HF_TOKEN");
}

#[test]
fn a_cached_model_outlives_the_right_to_download_it() {
    let user = User::new();
    user.succeeds("tiny", &[]);
    for refusal in [(401, ""), (403, ""), (404, "RepoNotFound"), (404, "RevisionNotFound")] {
        user.hub.state().refusal = Some(refusal);
        assert!(user.succeeds("tiny", &[("HF_TOKEN", "expired")])[1].contains("cached"));
    }
    fs::remove_file(user.snapshot(WEIGHTS)).unwrap();
    user.fails("tiny", &[], "no revision main");
}

#[test]
fn a_pinned_commit_asks_nothing_once_it_is_whole() {
    let (user, pinned) = (User::new(), format!("tiny --revision {}", "a".repeat(40)));
    user.succeeds("tiny", &[]);
    user.hub.downloads();
    assert!(!user.succeeds(&pinned, &[])[1].contains("cache"));
    assert_eq!(user.hub.state().log.len(), 0);
    fs::remove_file(user.snapshot("config.json")).unwrap();
    user.succeeds(&pinned, &[]);
    assert!(user.snapshot("config.json").is_file());
}

#[test]
fn the_tokenizer_comes_with_its_normalizer() {
    let user = User::new();
    user.hub.state().files.extend(["tokenizer.json", "normalizer.json"].map(|name| (name.into(), name.into())));
    user.succeeds("tiny", &[]);
    assert_eq!(user.hub.downloads(), ["config.json", WEIGHTS, "normalizer.json", "tokenizer.json"]);
}

#[test]
fn https_proxy_outranks_all_proxy() {
    let user = User::new();
    let endpoint = user.hub.endpoint.replace("http:", "https:");
    let variables =
        [("HF_ENDPOINT", &*endpoint), ("https_proxy", &user.hub.endpoint), ("all_proxy", "socks5://127.0.0.1:0")];
    user.fails("tiny", &variables, "cannot be reached");
    let asked: Vec<_> = user.hub.state().log.iter().map(|seen| format!("{} {}", seen.method, seen.path)).collect();
    assert_eq!(asked, [endpoint.replace("https://", "CONNECT ")]);
}

#[test]
fn a_token_may_have_its_older_name_or_be_withheld() {
    let user = User::new();
    user.hub.state().refusal = Some((401, ""));
    user.fails("tiny", &[("HUGGING_FACE_HUB_TOKEN", "old")], "refused the token from HUGGING_FACE_HUB_TOKEN");
    user.fails("tiny", &[("HF_TOKEN", "new"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], "no token was sent");
    let sent: Vec<_> = user.hub.state().log.iter().map(|seen| seen.headers.get("authorization").cloned()).collect();
    assert_eq!(sent, [Some("Bearer old".into()), None, None]);
}

#[test]
fn transformers_offline_counts_where_hf_hub_offline_is_not_set() {
    let user = User::new();
    user.fails("tiny", &[("TRANSFORMERS_OFFLINE", "1")], "TRANSFORMERS_OFFLINE is set");
    assert_eq!(user.hub.state().log.len(), 0);
    user.succeeds("tiny", &[("TRANSFORMERS_OFFLINE", "1"), ("HF_HUB_OFFLINE", "0")]);
}

#[test]
fn variables_in_the_caches_path_are_expanded() {
    let user = User::new();
    user.succeeds("tiny", &[("HF_HUB_CACHE", "$DISK/${DISK}2/$UNSET"), ("DISK", "big")]);
    assert!(user.home.path().join("big/big2/$UNSET/models--openai--whisper-tiny").is_dir());
}

#[test]
fn a_damaged_download_is_thrown_away() {
    let user = User::new();
    user.hub.state().fault = Some(Fault::Damaged);
    user.fails("tiny", &[], "model.safetensors arrived damaged");
    user.succeeds("tiny", &[]);
    assert!(fs::read(user.snapshot(WEIGHTS)).unwrap() == user.hub.state().files[WEIGHTS]);
}

#[test]
fn a_killed_download_leaves_no_snapshot_and_no_lock() {
    let user = User::new();
    user.hub.state().fault = Some(Fault::Stalled);
    let mut running = user.command("tiny", &[]).stderr(Stdio::null()).spawn().unwrap();
    while user.hub.state().fault.is_some() && running.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    running.kill().unwrap();
    running.wait().unwrap();
    assert!(user.cached("blobs").exists() && !user.cached("snapshots").exists() && !user.cached("refs").exists());
    user.succeeds("tiny", &[]);
}

#[test]
fn hf_hub_cache_outranks_hf_home() {
    let user = User::new();
    user.succeeds("tiny", &[("HF_HUB_CACHE", "elsewhere")]);
    assert!(user.home.path().join("elsewhere/models--openai--whisper-tiny/refs/main").is_file());
    assert!(!user.cached("").exists());
}
