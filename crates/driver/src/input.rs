//! Opening a model, with wgc's readers or a plug-in's.

use std::path::Path;

use wgc_ir::Constant;
use wgc_whisper::Checkpoint;

use crate::Result;

/// Opens the model in a file or a folder, reading only its headers. The content decides the format, never the name.
///
/// An adapter is merged onto the base that its config names, if that is a local path.
pub fn open(path: impl AsRef<Path>) -> Result<Checkpoint> {
    let mut find_base = |named: Option<&str>| match named {
        Some(base) if Path::new(base).exists() => Ok(base.into()),
        _ => Err("its config names no local path. Use `open_adapter`".into()),
    };
    Ok(wgc_frontends::open(path.as_ref(), &mut find_base)?)
}

/// Like [`open`], but merges an adapter onto the model at `base`.
pub fn open_adapter(path: impl AsRef<Path>, base: impl AsRef<Path>) -> Result<Checkpoint> {
    Ok(wgc_frontends::open(path.as_ref(), &mut |_| Ok(base.as_ref().into()))?)
}

/// Reads a format that wgc does not. The command line asks each one before its own readers.
pub trait Frontend: Send + Sync {
    /// What it reads, for `--help`, such as `a folder of NNEF tensors`.
    fn description(&self) -> &str;

    /// The model at `path`, or `None` if that is in another format. It should read no weight: see [`assemble`].
    fn open(&self, path: &Path) -> Result<Option<Checkpoint>>;
}

/// Makes a checkpoint of the tensors that a [`Frontend`] found at `path`, under OpenAI's or transformers' names.
///
/// It checks their shapes, and takes the configs and the tokenizer that lie with them. `container` names the format.
pub fn assemble(
    container: &str,
    path: &Path,
    tensors: impl IntoIterator<Item = (String, Constant)>,
) -> Result<Checkpoint> {
    Ok(wgc_frontends::assemble(container, path, tensors)?)
}
