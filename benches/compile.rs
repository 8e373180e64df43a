//! Times `wgc compile` beside a plain copy of the same weights, and prints a Markdown table.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use wait4::Wait4;

const CONFORMANCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs `cp` and wgc in turn with a warm page cache, and keeps the best time of each.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compile --")]
struct Options {
    /// A file or folder. Output goes under TMPDIR, which should be on the same kind of disk
    model: PathBuf,
    /// What would follow -o, such as `coreml` or "openvino --for genai"
    #[arg(default_values = ["openvino", "coreml", "ggml", "migraphx"])]
    targets: Vec<String>,
    /// How many times to run each
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also install the Python converters and run each once. MODEL must be a Hugging Face folder
    #[arg(long)]
    python: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
struct Cost {
    wall: Duration,
    cpu: Duration,
    peak_bytes: u64,
}

fn main() -> ExitCode {
    report(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn report(options: &Options) -> Result<()> {
    let checkpoint = wgc_frontends::open(&options.model, &mut |_| Err("give a whole model, not an adapter".into()))?;
    let weights = &checkpoint.provenance().weight_files;
    let python = options.python.then(install_converters).transpose()?;

    println!("| Target | Converter | Time | `cp` | Against `cp` | CPU time | Peak memory |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for target in &options.targets {
        let turn = |_| Ok((measure(|out| copy(weights, out))?, measure(|out| compile(&options.model, target, out))?));
        // The first turn warms the page cache.
        let (copies, compiles): (Vec<_>, Vec<_>) = (0..=options.runs).map(turn).collect::<Result<_>>()?;
        let baseline = best(&copies[1..]).wall;
        print_row(target, "wgc", best(&compiles[1..]), baseline);
        if let Some((python, (converter, tool))) = python.as_ref().zip(python_converter(target)) {
            print_row(target, tool, measure(|out| convert(python, converter, &options.model, out))?, baseline);
        }
    }
    Ok(())
}

/// The quickest run's times, with the worst run's memory.
fn best(runs: &[Cost]) -> Cost {
    let quickest = runs.iter().min_by_key(|run| run.wall).expect("there is at least one run");
    Cost { peak_bytes: runs.iter().map(|run| run.peak_bytes).max().unwrap_or_default(), ..*quickest }
}

fn print_row(target: &str, converter: &str, Cost { wall, cpu, peak_bytes }: Cost, copy: Duration) {
    let (ratio, megabytes) = (wall.div_duration_f64(copy), peak_bytes as f64 / 1e6);
    let [wall, copy, cpu] = [wall, copy, cpu].map(|time| time.as_secs_f64());
    println!("| `{target}` | {converter} | {wall:.2} s | {copy:.2} s | {ratio:.2} | {cpu:.2} s | {megabytes:.0} MB |");
}

/// Runs a command that writes into a fresh folder, which is removed after the clock has stopped.
fn measure(command: impl FnOnce(&Path) -> Command) -> Result<Cost> {
    let (out, log) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    let mut command = command(out.path());
    command.stdout(Stdio::null()).stderr(log.reopen()?);
    let start = Instant::now();
    let finished = command.spawn()?.wait4()?;
    let wall = start.elapsed();
    if !finished.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&std::fs::read(&log)?)).into());
    }
    Ok(Cost { wall, cpu: finished.rusage.utime + finished.rusage.stime, peak_bytes: finished.rusage.maxrss })
}

/// A copy that moves the bytes, where the file system could share them.
fn copy(files: &[PathBuf], out: &Path) -> Command {
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "cp" });
    if cfg!(windows) {
        let sources = files.iter().flat_map(|file| ["+".as_ref(), file.as_os_str()]).skip(1);
        command.args(["/c", "copy", "/b"]).args(sources).arg(out.join("copy"));
    } else {
        command.args(cfg!(target_os = "linux").then_some("--reflink=never")).args(files).arg(out);
    }
    command
}

fn compile(model: &Path, target: &str, out: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wgc"));
    command.arg("compile").arg(model).arg("--out-dir").arg(out).arg("-o").args(target.split_whitespace());
    command
}

/// The name in `converters.py` of the nearest Python equivalent, and the tool that does its work.
fn python_converter(target: &str) -> Option<(&str, &str)> {
    match target.split_whitespace().collect::<Vec<_>>()[..] {
        ["coreml"] => Some(("coreml", "coremltools")),
        ["openvino"] => Some(("openvino", "`openvino.convert_model`")),
        ["openvino", "--for", "genai"] => Some(("genai", "optimum-intel")),
        [format @ ("migraphx" | "onnx")] => Some((format, "optimum")),
        _ => None,
    }
}

/// Gives the interpreter that has the converters.
fn install_converters() -> Result<PathBuf> {
    let mut install = Command::new(Path::new(CONFORMANCE).join("install"));
    let installed = install.arg("converters").stderr(Stdio::inherit()).output()?;
    if !installed.status.success() {
        return Err("the Python converters could not be installed".into());
    }
    Ok(Path::new(str::from_utf8(&installed.stdout)?.trim_end()).join("converters/bin/python"))
}

fn convert(python: &Path, converter: &str, model: &Path, out: &Path) -> Command {
    let mut command = Command::new(python);
    command.arg(Path::new(CONFORMANCE).join("tools/converters.py")).arg(converter).arg(model).arg(out);
    command
}
