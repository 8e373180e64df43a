//! What transcribes a recording with a target's files. `wgc compile` prints it, and `wgc verify --run` runs it.
//!
//! A program names its files from the output folder, so that it serves wherever that folder is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Target;

/// The word that stands for the user's recording in a printed command.
const AUDIO: &str = "AUDIO";
/// ffmpeg's arguments after the input, for samples as Whisper takes them.
const TO_SAMPLES: &str = r#""-ac", "1", "-ar", "16000", "-f", "f32le", "-""#;

/// How a consumer is run.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Program {
    Script(Script),
    Command(Command),
}

/// What a [`Script`] is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ScriptLanguage {
    Python,
    JavaScript,
}

/// Code that calls a library. It must hold no text of the user's: paths reach it through [`paths`](Self::paths).
#[derive(Clone)]
#[non_exhaustive]
pub struct Script {
    /// What it is written in.
    pub language: ScriptLanguage,
    /// The package whose version counts.
    pub package: &'static str,
    /// The command that installs all that it imports.
    pub install: String,
    /// Its imports.
    pub imports: String,
    /// The variables that are set before `load`, each to a path from the output folder. By default there is `folder`.
    pub paths: Vec<(&'static str, String)>,
    /// Loads the model.
    pub load: String,
    /// Sets `text` from `audio`, which holds f32 samples at 16 kHz.
    pub transcribe: String,
    /// Whether `audio` may also be a file's path.
    pub opens_files: bool,
}

/// A program on the path. It takes any number of WAV files in one run, and has `--version`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Command {
    /// The program's name.
    pub name: &'static str,
    /// How to get it, as a sentence without its full stop.
    pub install: &'static str,
    /// What comes before the recordings.
    pub arguments: Vec<Argument>,
    /// The flag before each recording.
    pub audio_flag: &'static str,
    /// If it would skip speech in a longer recording than this many seconds, which is then cut into parts for it.
    pub max_seconds: Option<f64>,
    /// What makes it save each transcript. The recordings lie in the output folder.
    pub saving_arguments: Vec<Argument>,
    /// Reads the transcript that it saved for a recording.
    pub transcript: fn(&Path) -> Option<String>,
    /// How its log tells the time that loading takes.
    pub load_time: Option<LoadTime>,
    /// Text in its log that means failure, even if it exits with 0.
    pub failures: &'static [&'static str],
    /// Text that its log has only if it uses these files, and the remedy if it does not.
    pub proof_of_use: Option<(&'static str, &'static str)>,
}

/// One word of a [`Command`].
#[derive(Clone)]
pub enum Argument {
    /// Given as it is.
    Word(String),
    /// A path from the output folder.
    Path(String),
}

/// Where in a log the time of loading is.
#[derive(Clone, Copy)]
pub enum LoadTime {
    /// It ends when the first line with this text is printed.
    Until(&'static str),
    /// It follows this text, in seconds.
    Stated(&'static str),
}

/// A file of another target that the consumer needs beside a plan's own.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Companion {
    pub target: Arc<dyn Target>,
    pub file: String,
}

impl Program {
    /// What a user saves or types, for files in `folder`.
    pub fn source(&self, folder: &Path) -> String {
        match self {
            Self::Script(script) => script.source(folder),
            Self::Command(command) => {
                let words = command.arguments.iter().map(|argument| argument.in_folder(folder));
                let words = Vec::from_iter(words.map(|word| word.to_string_lossy().into_owned()));
                let words = [command.name].into_iter().chain(words.iter().map(String::as_str));
                let line = shlex::try_join(words).unwrap_or_default();
                let Some(seconds) = command.max_seconds else {
                    return format!("{line} {} {AUDIO}", command.audio_flag);
                };
                format!(
                    "parts=$(mktemp -d) && ffmpeg -v error -i {AUDIO} -ac 1 -af aresample=16000,asetnsamples=160 \
                     -f segment -segment_time {seconds} \"$parts/%05d.wav\" && {line} \"$parts\"/*.wav"
                )
            }
        }
    }
}

impl ScriptLanguage {
    /// The program that runs it.
    pub fn interpreter(self) -> &'static str {
        if self == Self::Python { "python3" } else { "node" }
    }
}

impl Script {
    /// A script that needs one package, and gets the output folder as `folder`.
    pub fn new(language: ScriptLanguage, package: &'static str, [imports, load, transcribe]: [&str; 3]) -> Self {
        let install = format!("{} install {package}", if language == ScriptLanguage::Python { "pip" } else { "npm" });
        let (imports, load, transcribe) = (imports.into(), load.into(), transcribe.into());
        let paths = vec![("folder", String::new())];
        Self { language, package, install, imports, paths, load, transcribe, opens_files: false }
    }

    /// The sentence that comes before its source.
    pub fn instructions(&self) -> String {
        let file = if self.language == ScriptLanguage::Python { "transcribe.py" } else { "transcribe.mjs" };
        let ffmpeg = if self.opens_files { "" } else { "ffmpeg and " };
        let interpreter = self.language.interpreter();
        format!("Save this as {file}, and run `{interpreter} {file} {AUDIO}`. It needs {ffmpeg}`{}`.", self.install)
    }

    fn source(&self, folder: &Path) -> String {
        let Self { imports, load, transcribe, .. } = self;
        // JSON's strings are those of both languages.
        let path = |name: &str| serde_json::json!(in_folder(folder, name).to_string_lossy());
        let paths = |set: fn(&str, serde_json::Value) -> String| {
            String::from_iter(self.paths.iter().map(|(variable, name)| set(variable, path(name))))
        };
        if self.language == ScriptLanguage::JavaScript {
            let paths = paths(|variable, path| format!("const {variable} = {path};\n"));
            return format!(
                "import {{ execFileSync }} from \"node:child_process\";\n{imports}\n\n{paths}{load}\n\n\
                 const decode = [\"-v\", \"error\", \"-i\", process.argv[2], {TO_SAMPLES}];\n\
                 const bytes = execFileSync(\"ffmpeg\", decode, {{ maxBuffer: Infinity }});\n\
                 const audio = new Float32Array(new Uint8Array(bytes).buffer);\n{transcribe}\nconsole.log(text);"
            );
        }
        let paths = paths(|variable, path| format!("{variable} = {path}\n"));
        let (modules, read) = match self.opens_files {
            true => ("import sys", "audio = sys.argv[1]".into()),
            false => (
                "import subprocess, sys, numpy",
                format!(
                    "decode = [\"ffmpeg\", \"-v\", \"error\", \"-i\", sys.argv[1], {TO_SAMPLES}]\n\
                     audio = numpy.frombuffer(subprocess.check_output(decode), numpy.float32)"
                ),
            ),
        };
        format!("{modules}\n{imports}\n\n{paths}{load}\n\n{read}\n{transcribe}\nprint(text)")
    }
}

impl Command {
    /// A program that saves the transcript of `FILE` as `FILE.txt`, and whose log says nothing more.
    pub fn new(name: &'static str, install: &'static str, arguments: Vec<Argument>, audio_flag: &'static str) -> Self {
        let transcript = |recording: &Path| {
            let bytes = std::fs::read(recording.with_added_extension("txt")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (max_seconds, saving_arguments, load_time, failures, proof_of_use) = Default::default();
        Self {
            name,
            install,
            arguments,
            audio_flag,
            max_seconds,
            saving_arguments,
            transcript,
            load_time,
            failures,
            proof_of_use,
        }
    }
}

impl Argument {
    /// The word, for files in `folder`.
    pub fn in_folder(&self, folder: &Path) -> PathBuf {
        match self {
            Self::Word(word) => word.into(),
            Self::Path(name) => in_folder(folder, name),
        }
    }
}

impl From<&str> for Argument {
    fn from(word: &str) -> Self {
        Self::Word(word.into())
    }
}

/// Without `./`, a path could be taken for an option, or for a name on the Hub.
fn in_folder(folder: &Path, name: &str) -> PathBuf {
    Path::new(".").join(folder).join(name).components().collect()
}
