use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use crate::whisper::Task;
use crate::{ByteSize, Precision};

const EXAMPLES: &str = "\
Examples:
  wgc compile small --for faster-whisper               convert
  wgc compile small --for genai --half-rate            make it faster
  wgc compile small -o gguf --max-size 160MB           make it fit
  wgc verify small -o ggml --audio ./speech --run      check it";
const COMPILE_EXAMPLES: &str = "\
Examples:
  wgc compile small --for faster-whisper
  wgc compile small -o ggml,coreml                     whisper.cpp on a Mac
  wgc compile ./my-fine-tune --for whisperkit --max-size 60MB --calibrate ./speech
  wgc compile base.en.pt --for genai --quantize int8 --out-dir models/base
  wgc compile ggml-base.bin --for transformers         back to a folder that you can train";
const VERIFY_EXAMPLES: &str = "\
Examples:
  wgc verify ./my-fine-tune -o coreml --audio ./speech --report report.html
  wgc verify ./my-fine-tune --for faster-whisper --audio ./speech --run
  wgc verify ggml-base-q5_1.bin -o ggml --against base --audio ./speech";
const COMPARE_EXAMPLES: &str = "\
Examples:
  wgc compare ./my-fine-tune -o ggml --audio ./speech
  wgc compare base --for genai --quantize int8,w8a8 --audio ./speech --run
  wgc compare tiny base -o gguf --max-size 60MB --audio ./speech";
const INSPECT_EXAMPLES: &str = "\
Examples:
  wgc inspect model.safetensors
  wgc inspect base -o coreml --quantize palette6
  wgc inspect base -o gguf --max-size 60MB";
const TARGETS_EXAMPLES: &str = "Examples:\n  wgc targets\n  wgc targets --json";
const COMPLETIONS_EXAMPLES: &str = "Examples:\n  wgc completions bash > ~/.local/share/bash-completion/completions/wgc";

/// Compiles Whisper checkpoints for the runtime that you use. `wgc targets` lists them.
#[derive(Parser)]
#[command(name = "wgc", version, after_help = EXAMPLES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write the files that a runtime needs
    #[command(after_help = COMPILE_EXAMPLES, alias = "convert")]
    Compile(CompileArguments),
    /// Run the compiled model beside the plain one on speech, and say whether it is faithful and as accurate
    #[command(after_help = VERIFY_EXAMPLES)]
    Verify(VerifyArguments),
    /// Measure the modes of one target, or several models, on speech, and recommend one
    #[command(after_help = COMPARE_EXAMPLES)]
    Compare(CompareArguments),
    /// Describe a model, and with -o how each matrix is stored and what each pass does
    #[command(after_help = INSPECT_EXAMPLES)]
    Inspect(InspectArguments),
    /// List each format and consumer, with its modes and options
    #[command(after_help = TARGETS_EXAMPLES)]
    Targets {
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a completion script for a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn targets_mut(&mut self) -> Option<&mut TargetArguments> {
        match self {
            Self::Compile(CompileArguments { targets, .. })
            | Self::Verify(VerifyArguments { targets, .. })
            | Self::Compare(CompareArguments { targets, .. })
            | Self::Inspect(InspectArguments { targets, .. }) => Some(targets),
            Self::Targets { .. } | Self::Completions { .. } => None,
        }
    }
}

#[derive(Args)]
#[command(mut_group("SpeechArguments", |group| group.requires("verify")))]
pub(super) struct CompileArguments {
    /// Verify first, and write nothing if that fails
    #[arg(long)]
    pub verify: bool,
    /// Also save the result of --verify as a web page
    #[arg(long, value_name = "FILE.html", requires = "verify")]
    pub report: Option<PathBuf>,
    /// Also write a README.md for the Hugging Face Hub
    #[arg(long)]
    pub model_card: bool,
    /// The folder to write to [default: the name of the first format]
    #[arg(long, value_name = "DIR", aliases = ["output", "output-dir"])]
    pub out_dir: Option<PathBuf>,
    /// Write even over files that wgc did not write, or beside those of another model. The input is never replaced
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub targets: TargetArguments,
    #[command(flatten)]
    pub speech: SpeechArguments,
    #[command(flatten)]
    pub output: OutputArguments,
}

#[derive(Args)]
pub(super) struct VerifyArguments {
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
    pub speech: SpeechArguments,
    #[command(flatten)]
    pub output: OutputArguments,
}

#[derive(Args)]
#[command(mut_arg("max_wer_increase", |limit| limit.default_value("0.5")))]
pub(super) struct CompareArguments {
    /// Also plot the result on a web page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelArguments,
    /// Further models. The speech then needs texts
    #[arg(value_name = "MODEL", conflicts_with_all = ["name", "revision", "subfolder", "base", "against"])]
    pub other_models: Vec<PathBuf>,
    #[command(flatten)]
    pub targets: TargetArguments,
    #[command(flatten)]
    pub speech: SpeechArguments,
    #[command(flatten)]
    pub output: OutputArguments,
    /// The options that compile the same, but for `--precision`, `--quantize` and `--calibrate`.
    #[arg(skip)]
    pub compile_options: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Verifying")]
pub(super) struct SpeechArguments {
    /// A recording, a folder of them or a data set, with or without texts [default: a built-in clip]
    #[arg(long, value_name = "AUDIO")]
    pub audio: Option<PathBuf>,
    /// Take an even sample of N clips
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub clips: Option<u32>,
    /// Take the reference from this model [default: MODEL itself]
    #[arg(long, value_name = "MODEL")]
    pub against: Option<PathBuf>,
    /// The largest KL divergence that passes [default: by the precision or mode]
    #[arg(long, value_name = "X", value_parser = limit)]
    pub max_kl: Option<f64>,
    /// By how many points the word error rate may rise; with no texts, how many percent of the words may change
    #[arg(long, value_name = "POINTS", value_parser = limit)]
    pub max_wer_increase: Option<f64>,
    /// Also transcribe the speech in the real runtime, which must be installed
    #[arg(long)]
    pub run: bool,
    /// How long that may print nothing before it counts as hung [default: by the model's size]
    #[arg(long, value_name = "SECONDS", requires = "run", value_parser = clap::value_parser!(u32).range(1..))]
    pub run_timeout: Option<u32>,
}

fn limit(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a number that is 0 or more")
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

#[derive(Args, Default)]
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
    /// Whether the model's own card is needed.
    #[arg(skip)]
    pub wants_card: bool,
}

impl ModelArguments {
    /// A model with no further options.
    pub fn of(model: PathBuf) -> Self {
        Self { model: Some(model), ..Self::default() }
    }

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
    /// The program that will run the model. Alone, it implies its format [default: the first that each format has]
    #[arg(long = "for", value_name = "CONSUMER", value_delimiter = ',')]
    pub consumers: Vec<String>,
    /// The floating-point type [default: f16; for migraphx, onnx and safetensors, f32]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(["f16", "f32", "bf16"]).map(precision))]
    pub precision: Option<Precision>,
    /// Compress the weights. Each mode applies to the formats that know it; True and False mean f16 and f32
    #[arg(long, value_name = "MODE", value_delimiter = ',', ignore_case = true)]
    pub quantize: Vec<String>,
    /// Choose the most faithful weights with which each output has at most this size, such as 60MB
    #[arg(long, value_name = "SIZE", conflicts_with = "quantize")]
    pub max_size: Option<ByteSize>,
    /// Choose the quantized weights by running the model on a recording, a folder or a data set. It needs no texts
    #[arg(long, value_name = "AUDIO")]
    pub calibrate: Option<PathBuf>,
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
    /// Compute a few positions in place of the silence that pads short speech. Faster, and nearly exact
    #[arg(long)]
    pub pool_silence: bool,
    /// Run the encoder on half as many positions after its first LAYERS. Faster on any audio, and less accurate
    #[arg(long, value_name = "LAYERS", num_args = 0..=1, require_equals = true)]
    pub half_rate: Option<Option<usize>>,
    /// The language of the speech, such as de, or auto to detect it [default: the model's own, or else auto]
    #[arg(long, value_name = "CODE")]
    pub language: Option<String>,
    /// What to do with the speech [default: the model's own, or else transcribe]
    #[arg(long, value_parser = PossibleValuesParser::new(["transcribe", "translate"]).map(task))]
    pub task: Option<Task>,
    /// The values of the options that targets declare.
    #[arg(skip)]
    pub options: BTreeMap<String, String>,
}

impl TargetArguments {
    pub fn names_a_target(&self) -> bool {
        !self.formats.is_empty() || !self.consumers.is_empty()
    }
}

fn task(name: String) -> Task {
    if name == "translate" { Task::Translate } else { Task::Transcribe }
}

fn precision(name: String) -> Precision {
    match &*name.to_lowercase() {
        "f16" => Precision::F16,
        "bf16" => Precision::Bf16,
        _ => Precision::F32,
    }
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
