//! Holds the costs that `--max-size` estimates against a forward pass for each matrix, and prints a Markdown table.

use std::error::Error;
use std::path::PathBuf;

use clap::Parser;
use wgc::evaluate::{Speech, VerifyOptions, fit, verify};
use wgc::targets::OpenVinoGenAi;
use wgc::{ByteSize, Job, Settings, SizeFit};

/// Fits a model for GenAI, and then verifies it with one matrix quantized at a time. Both use the built-in clip.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench estimate --")]
struct Options {
    /// A checkpoint
    model: PathBuf,
    /// A size at which it is quantized
    size: ByteSize,
    /// Take every Nth matrix
    #[arg(long, default_value_t = 1, value_name = "N")]
    every: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let (model, mut job) = (wgc::open(&options.model)?, Job { target: &OpenVinoGenAi, settings: Settings::new("m") });
    fit(&model, &mut job, options.size, None, &())?;
    let choices = job.settings.size_fit.take().ok_or("nothing was fitted")?.choices.clone();
    let choices = Vec::from_iter(choices.into_iter().step_by(options.every));
    let compile_one = |&choice| {
        job.settings.size_fit = Some(SizeFit::new(options.size, [choice]).into());
        wgc::compile(&model, job.target, &job.settings)
    };
    let compiled = choices.iter().map(compile_one).collect::<Result<Vec<_>, _>>()?;
    let verdict = verify(&compiled, &Speech::built_in(), &VerifyOptions::default(), &())?;

    println!("| Matrix | Scheme | Estimated KL | Measured KL | Ratio |\n|---|---|--:|--:|--:|");
    for ((id, (scheme, estimate)), found) in choices.iter().zip(&verdict.targets) {
        let Some((estimate, accuracy)) = estimate.zip(found.accuracy.as_ref()) else { continue };
        println!("| {id} | {scheme} | {estimate:.2e} | {:.2e} | {:.2} |", accuracy.kl, estimate / accuracy.kl);
    }
    Ok(())
}
