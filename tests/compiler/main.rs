//! The compiler as its users meet it: the binary and the library, on miniature models.

mod accuracy;
mod advice;
mod calibration;
mod command_line;
mod fine_tunes;
mod inspect_and_verify;
mod interface;
mod manifest;
mod max_size;
mod output_folder;
mod output_names;
mod plug_in;
mod publishing;
mod real_runtime;
mod round_trips;
mod runtimes;
mod snapshots;
mod support;
mod vocabularies;
