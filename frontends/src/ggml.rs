//! whisper.cpp's model file. It has no index, so opening hops from one record to the next.

use std::sync::Arc;

use wgc_codecs::ggml::{self, Header, Record};
use wgc_ir::Constant;
use wgc_whisper::{HeadCounts, mel};

use crate::contents::{Contents, OwnTokens};
use crate::error::{Error, Result};
use crate::file::{HeaderReader, InputFile};
use crate::limits;
use crate::stored::{Encoding, Run};

pub(crate) fn read(file: &Arc<InputFile>) -> Result<Contents> {
    let mut reader = file.header_at(0);
    let header = Header::read(&mut reader.input).map_err(|error| explain(&reader, error))?;
    let mut contents = Contents::new("ggml", &file.path);
    let mut offset = reader.position();
    while offset < file.len {
        let mut reader = file.header_at(offset);
        let Record { name, mut shape, tensor_type } =
            Record::read(&mut reader.input).map_err(|error| explain(&reader, error))?;
        let count = limits::element_count(&shape).map_err(|excess| file.damaged(format!("tensor {name}: {excess}")))?;
        // The convolutions' biases are stored as columns.
        if name.ends_with(".bias") && shape[1..] == [1] {
            shape.pop();
        }
        let run = Run { file: file.clone(), offset: reader.position(), encoding: Encoding::Ggml(tensor_type) };
        contents.insert(&name, run.tensor(&name, &shape)?)?;
        offset = reader.position() + tensor_type.byte_len(count) as u64;
    }

    // A file cut between two records would otherwise pass for a shallower model, or for an encoder alone.
    let expected = 11 + 15 * u64::from(header.encoder.layers) + 24 * u64::from(header.decoder.layers);
    if (contents.tensors.len() as u64) < expected {
        let found = contents.tensors.len();
        return Err(
            file.damaged(format!("is truncated: it has {found} of the {expected} tensors that its header implies"))
        );
    }
    let (path, shape) = (file.path.to_string_lossy(), [header.mels as usize, mel::FREQUENCIES]);
    contents.keep_unusual_filters(Constant::lazy(&path, "mel filters", &shape, header.filters));
    contents.heads =
        HeadCounts { encoder: Some(header.encoder.heads as usize), decoder: Some(header.decoder.heads as usize) };
    contents.tokens = Some(OwnTokens::Ordinary(header.tokens));
    Ok(contents)
}

pub(crate) fn explain(reader: &HeaderReader, error: ggml::Error) -> Error {
    match error {
        ggml::Error::Io(error) => reader.explain(error),
        ggml::Error::Malformed(cause) => reader.file.damaged(cause),
        ggml::Error::Unsupported(reason) => reader.file.unsupported(format!("{reason}. Give the original checkpoint")),
    }
}
