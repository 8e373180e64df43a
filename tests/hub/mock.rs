//! A Hub on loopback. Like the real one, it redirects large files to a second server and small ones to itself.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::{Digest, Sha256};

pub const REPOSITORY: &str = "openai/whisper-tiny";

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// The commit of each revision.
    pub revisions: BTreeMap<&'static str, String>,
    /// The status and error code that the Hub gives, for files alone if the code is `GatedRepo`.
    pub refusal: Option<(u16, &'static str)>,
    /// The status of each request in turn, or 0 for its usual answer. Each of the others asks for no wait.
    pub hiccups: VecDeque<u16>,
    /// If set, each of those has this `RateLimit` header instead.
    pub rate_limit: Option<&'static str>,
    pub fault: Option<Fault>,
    pub log: Vec<Seen>,
    storage: String,
}

/// What goes wrong with the next large file.
pub enum Fault {
    Cut,
    /// Half is sent, and then the Hub answers everything with 503.
    CutForGood,
    /// Half of what is asked for is sent, each time, until one byte is left.
    CutOften,
    Damaged,
    /// Half is sent, and the connection stays open.
    Stalled,
}

pub struct Seen {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect();
        let state =
            Arc::new(Mutex::new(State { files, revisions: [("main", "a".repeat(40))].into(), ..State::default() }));
        state.lock().unwrap().storage = serve(state.clone());
        Self { endpoint: serve(state.clone()), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The files whose content was asked for since the last call.
    pub fn downloads(&self) -> Vec<String> {
        let log = std::mem::take(&mut self.state().log).into_iter().filter(|seen| seen.method == "GET");
        let name = |path: &str| Some(path.strip_prefix("/storage/").or(path.strip_prefix("/small/"))?.to_owned());
        let mut names: Vec<_> = log.filter_map(|seen| name(&seen.path)).collect();
        names.sort();
        names
    }
}

fn serve(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let (seen, mut state) = (read_request(&stream), state.lock().unwrap());
            let (status, headers, mut body) = match state.hiccups.pop_front() {
                Some(status @ 1..) => {
                    let wait = state.rate_limit.map_or("retry-after: 0".into(), |limit| format!("ratelimit: {limit}"));
                    (status, wait + "\r\n", Vec::new())
                }
                _ if seen.headers.get("authorization").is_some_and(|token| token == "Bearer hf_expired") => {
                    (401, String::new(), Vec::new())
                }
                _ => state.answer(&seen),
            };
            let length = body.len();
            let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
            let fault = state.fault.take_if(|_| seen.path.starts_with("/storage/"));
            match fault {
                _ if seen.method == "HEAD" => body.clear(),
                Some(Fault::Damaged) => body[length / 2] ^= 1,
                Some(_) => body.truncate(length / 2),
                None => {}
            }
            match fault {
                Some(Fault::CutForGood) => state.hiccups.extend([503; 20]),
                Some(Fault::CutOften) if length > 2 => state.fault = Some(Fault::CutOften),
                _ => {}
            }
            state.log.push(seen);
            drop(state);
            // The client may have hung up.
            stream.write_all(&[head.as_bytes(), &body].concat()).ok();
            stalled.extend(matches!(fault, Some(Fault::Stalled)).then_some(stream));
        }
    });
    address
}

fn read_request(stream: &TcpStream) -> Seen {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let mut words = first.split(' ').map(String::from);
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    Seen { method, path, headers: lines.filter_map(header).collect() }
}

impl State {
    fn answer(&self, seen: &Seen) -> (u16, String, Vec<u8>) {
        let refuse = |status, code| (status, format!("x-error-code: {code}\r\n"), Vec::new());
        let revision = seen.path.strip_prefix(&format!("/api/models/{REPOSITORY}/revision/"));
        if let Some((status, code)) = self.refusal.filter(|&(_, code)| code != "GatedRepo" || revision.is_none()) {
            return refuse(status, code);
        }
        if let Some(revision) = revision.filter(|revision| !revision.contains('/')) {
            let pinned = self.revisions.values().find(|commit| *commit == revision);
            let Some(commit) = self.revisions.get(revision.replace("%2F", "/").as_str()).or(pinned) else {
                return refuse(404, "RevisionNotFound");
            };
            let siblings: Vec<_> = self.files.keys().map(|name| json!({"rfilename": name})).collect();
            return (200, String::new(), json!({"sha": commit, "siblings": siblings}).to_string().into());
        }
        let resolved = seen.path.strip_prefix(&format!("/{REPOSITORY}/resolve/")).map(|rest| &rest[41..]);
        let direct = seen.path.strip_prefix("/storage/").or(seen.path.strip_prefix("/small/"));
        let Some((name, content)) = resolved.or(direct).and_then(|name| self.files.get_key_value(name)) else {
            return refuse(404, "RepoNotFound");
        };
        let hash = hex::encode(Sha256::digest(content));
        let from = seen.headers.get("range").map(|range| range[6..range.len() - 1].parse().unwrap());
        match (resolved, name.ends_with(".json")) {
            (Some(_), true) => (307, format!("location: /small/{name}\r\n"), Vec::new()),
            (Some(_), false) => {
                let linked = format!("x-linked-etag: \"{hash}\"\r\nx-linked-size: {}\r\n", content.len());
                (302, format!("location: {}/storage/{name}\r\n{linked}", self.storage), Vec::new())
            }
            (None, _) => {
                let status = if from.is_some() { 206 } else { 200 };
                (status, format!("etag: W/\"{}\"\r\n", &hash[..40]), content[from.unwrap_or(0)..].into())
            }
        }
    }
}
