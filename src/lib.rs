//! wgc.

mod side_files;
