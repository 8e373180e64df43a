//! The compiler as its users meet it: the binary and the library, on miniature models.

mod calibration;
mod command_line;
mod fine_tunes;
mod inspect_and_verify;
mod listening;
mod output_folder;
mod plug_in;
mod publishing;
mod runtimes;
mod snapshots;
mod support;
