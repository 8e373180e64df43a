//! Times wgc's interpreter beside transformers in f32, transcribing a folder of speech, and prints a Markdown table.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::Parser;
use wgc::evaluate::{Speech, transcribe};
use wgc::whisper::{Prompt, Task};

const CONFORMANCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");

/// Runs both in turn on all cores, and keeps the best time of each. Only wgc's time includes loading the weights.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench transcribe --")]
struct Options {
    /// A folder of English clips: mono, 16 kHz, and at most 30 seconds each
    speech: PathBuf,
    /// Multilingual Hugging Face folders
    #[arg(required = true)]
    models: Vec<PathBuf>,
    /// Take an even sample of this many clips
    #[arg(long, default_value_t = 12)]
    clips: usize,
    /// How many times to run each
    #[arg(long, default_value_t = 2)]
    runs: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let speech = Speech::find(&options.speech)?.sample(options.clips);
    let installed = Command::new(Path::new(CONFORMANCE).join("install")).stderr(Stdio::inherit()).output()?;
    let python = Path::new(str::from_utf8(&installed.stdout)?.trim_end()).join("venv/bin/python");

    println!(
        "| Model | wgc | transformers | wgc's speed over transformers' | The same transcripts |\n|---|--:|--:|--:|--:|"
    );
    for model in &options.models {
        let (mut ours, mut theirs, mut same) = (f64::INFINITY, f64::INFINITY, 0);
        for _ in 0..options.runs {
            let start = Instant::now();
            let english = Prompt::new(Some("en".into()), Task::Transcribe);
            let transcripts = transcribe(&wgc::open(model)?.with_prompt(english)?, &speech, &())?;
            ours = ours.min(start.elapsed().as_secs_f64());

            let mut rival = Command::new(&python);
            rival.arg(Path::new(CONFORMANCE).join("tools/transcribe.py")).arg(model);
            let output =
                rival.args(speech.clips().iter().filter_map(|clip| clip.path())).stderr(Stdio::inherit()).output()?;
            let (seconds, texts): (f64, Vec<String>) = serde_json::from_slice(&output.stdout)?;
            theirs = theirs.min(seconds);
            same = transcripts.iter().zip(&texts).filter(|(ours, theirs)| ours == theirs).count();
        }
        let (name, clips) = (model.file_name().unwrap_or_default().display(), speech.clips().len());
        println!("| {name} | {ours:.1} s | {theirs:.1} s | {:.2} | {same} of {clips} |", theirs / ours);
    }
    Ok(())
}
