use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::whisper::Task;
use crate::{Precision, Target};

const EXAMPLES: &str = "\
Examples:
  wgc compile small -o ggml,coreml                     whisper.cpp on a Mac
  wgc compile ./my-fine-tune -o coreml --for whisperkit --quantize palette6
  wgc compile base.en.pt -o openvino --for genai --quantize int8
  wgc compile openai/whisper-tiny -o migraphx --precision f16
  wgc verify ./my-fine-tune -o coreml --report report.html
  wgc inspect model.safetensors";

/// Compiles Whisper to Core ML, OpenVINO, MIGraphX, ONNX and ggml.
#[derive(Parser)]
#[command(name = "wgc", version, after_help = EXAMPLES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write the files that a runtime needs
    #[command(after_help = EXAMPLES, mut_arg("formats", |formats| formats.required(true)))]
    Compile(CompileArguments),
    /// Run the compiled model beside the plain one on speech, and compare them layer by layer
    #[command(after_help = EXAMPLES, mut_arg("formats", |formats| formats.required(true)))]
    Verify(VerifyArguments),
    /// Describe a model, and with -o what each pass does to it, without reading its weights
    Inspect(InspectArguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct CompileArguments {
    /// The folder to write to [default: the name of the first format]
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub targets: TargetArguments,
    #[command(flatten)]
    pub output: OutputArguments,
}

#[derive(Args)]
pub(super) struct VerifyArguments {
    /// Speech as WAV, FLAC, MP3 or Ogg [default: a built-in clip]
    #[arg(long, value_name = "FILE")]
    pub audio: Option<PathBuf>,
    /// Also save the result as a web page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Also check that the files in this folder are, byte for byte, what compile would write
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub targets: TargetArguments,
    #[command(flatten)]
    pub output: OutputArguments,
}

#[derive(Args)]
pub(super) struct InspectArguments {
    /// Print the IR: as the emitter gets it with -o, and otherwise before any pass
    #[arg(long, conflicts_with_all = ["dot", "json"])]
    pub ir: bool,
    /// Print the same as a Graphviz picture, grouped by layer
    #[arg(long, conflicts_with = "json")]
    pub dot: bool,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub targets: TargetArguments,
    #[command(flatten)]
    pub output: OutputArguments,
}

#[derive(Args)]
pub(super) struct ModelArguments {
    /// A file, a folder, a Hub id (openai/whisper-small) or a stock name (small, base.en, large-v3-turbo)
    #[arg(value_name = "MODEL", required_unless_present = "model_option", conflicts_with = "model_option")]
    model: Option<PathBuf>,
    /// MODEL, as the Python scripts spell it
    #[arg(long = "model", visible_alias = "model-path", value_name = "MODEL", help_heading = "Model")]
    model_option: Option<PathBuf>,
    /// The NAME in output files [default: from MODEL]
    #[arg(long, visible_alias = "model-name", help_heading = "Model")]
    pub name: Option<String>,
    /// A branch, tag or commit on the Hub
    #[arg(long, value_name = "REV", help_heading = "Model")]
    pub revision: Option<String>,
    /// The model's folder within its repository
    #[arg(long, value_name = "DIR", help_heading = "Model")]
    pub subfolder: Option<String>,
    /// The model under an adapter [default: the one that its config names]
    #[arg(long, value_name = "MODEL", help_heading = "Model")]
    pub base: Option<PathBuf>,
}

impl ModelArguments {
    /// MODEL, as it was typed.
    pub fn typed(&self) -> PathBuf {
        self.model.clone().or(self.model_option.clone()).unwrap_or_default()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub(super) struct TargetArguments {
    /// The formats, joined by commas
    #[arg(short = 'o', long = "format", value_name = "FORMAT", value_delimiter = ',')]
    pub formats: Vec<String>,
    /// The program that will run the model [default: the first that each format has]
    #[arg(long = "for", value_name = "CONSUMER", value_delimiter = ',')]
    pub consumers: Vec<String>,
    /// The floating-point type [default: f16; for migraphx and onnx, f32]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(["f16", "f32"]).map(precision))]
    pub precision: Option<Precision>,
    /// Compress the weights. Each mode applies to the formats that know it; True and False mean f16 and f32
    #[arg(long, value_name = "MODE", value_delimiter = ',', ignore_case = true)]
    pub quantize: Vec<String>,
    /// Lay Core ML models out for the Neural Engine [default: True]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub optimize_ane: Option<bool>,
    /// Fold layer norms into the next weights [default: for Core ML and f32 ONNX, unless quantizing]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub fold_layer_norm: Option<bool>,
    /// Leave the decoder out
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub encoder_only: Option<bool>,
    /// Write Core ML's .mlmodelc bundles without their .mlpackage
    #[arg(long)]
    pub compiled_only: bool,
    /// A shorter window of N encoder positions, 50 a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub audio_ctx: Option<u32>,
    /// The language of the speech, such as de, or auto to detect it [default: the model's own, or else auto]
    #[arg(long, value_name = "CODE")]
    pub language: Option<String>,
    /// What to do with the speech [default: the model's own, or else transcribe]
    #[arg(long, value_parser = PossibleValuesParser::new(["transcribe", "translate"]).map(task))]
    pub task: Option<Task>,
}

fn task(name: String) -> Task {
    if name == "translate" { Task::Translate } else { Task::Transcribe }
}

fn precision(name: String) -> Precision {
    if name.eq_ignore_ascii_case("f16") { Precision::F16 } else { Precision::F32 }
}

#[derive(Args)]
#[command(next_help_heading = "Reporting")]
pub(super) struct OutputArguments {
    /// Save the IR after each pass in this folder
    #[arg(long, value_name = "DIR")]
    pub dump_ir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Print nothing but errors, and JSON if asked for
    #[arg(short, long)]
    pub quiet: bool,
}

/// The command line's definition, with the values that these targets give to `-o`, `--for` and `--quantize`.
pub(super) fn definition(targets: &[Box<dyn Target>]) -> clap::Command {
    let values = |of: fn(&dyn Target) -> Vec<&str>, more: &[&str]| {
        let all = targets.iter().flat_map(|target| of(&**target)).chain(more.iter().copied());
        PossibleValuesParser::new(super::jobs::distinct(all).into_iter().map(String::from))
    };
    Cli::command().mut_subcommands(|command| {
        command.mut_args(|argument| match argument.get_id().as_str() {
            "formats" => argument.value_parser(values(|target| vec![target.format()], &[])),
            "consumers" => argument.value_parser(values(|target| vec![target.consumer()], &[])),
            "quantize" => argument.value_parser(values(|target| target.quantizations().to_vec(), &["True", "False"])),
            _ => argument,
        })
    })
}

/// The process's arguments. `--encoder-only` takes the next word only if that is a boolean, so that MODEL may follow it.
pub(super) fn from_environment() -> Vec<OsString> {
    let is_boolean = |word: &OsStr| BoolishValueParser::new().parse_ref(&clap::Command::new(""), None, word).is_ok();
    let mut words: Vec<OsString> = std::env::args_os().collect();
    for index in 1..words.len() {
        if words[index - 1] == "--encoder-only" && !is_boolean(&words[index]) {
            words[index - 1].push("=true");
        }
    }
    words
}
