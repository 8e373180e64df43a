//! The `wgc` binary.

fn main() -> std::process::ExitCode {
    wgc::cli::run(wgc::targets::all())
}
