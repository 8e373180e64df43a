//! Finds the bytes of a graph's constants, in its own file or in others.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use wgc_codecs::onnx::Tensor;

use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::limits;
use crate::stored::Entry;
use crate::strided::{Axis, Views};

/// A constant as some node sees it, less its axes of length 1.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Weight<'a> {
    pub(super) name: &'a str,
    pub(super) axes: Vec<Axis>,
}

impl Weight<'_> {
    pub(super) fn transposed(mut self) -> Self {
        self.axes.reverse();
        self
    }
}

/// The files that hold a graph's constants.
pub(super) struct Store<'a> {
    pub(super) file: Arc<InputFile>,
    pub(super) views: &'a Arc<Views>,
    external: RefCell<HashMap<&'a str, Arc<InputFile>>>,
    /// Equal views give one constant, which is how a tied output matrix is known without reading it.
    pub(super) entries: RefCell<HashMap<Weight<'a>, Entry>>,
}

impl<'a> Store<'a> {
    pub(super) fn new(file: Arc<InputFile>, views: &'a Arc<Views>) -> Self {
        Self { file, views, external: RefCell::default(), entries: RefCell::default() }
    }

    pub(super) fn external_files(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.external.borrow().values().map(|file| file.path.clone()).collect();
        paths.sort();
        paths
    }

    /// Where a tensor's bytes are, unless it lists its values in another way.
    pub(super) fn locate(&self, tensor: &'a Tensor, element_size: usize) -> Result<Option<(Arc<InputFile>, u64)>> {
        if tensor.external_data.is_empty() {
            return Ok(None);
        }
        let field = |key| field(tensor, key);
        let file = field("location").map_or_else(|| Ok(self.file.clone()), |location| self.open_external(location))?;
        let len = shape(tensor).map(|shape| (shape.iter().product::<usize>() * element_size) as u64);
        let (Ok(offset), Some(len)) = (
            field("offset").map_or(Ok(0), str::parse),
            len.filter(|&len| field("length").is_none_or(|stated| stated.parse() == Ok(len))),
        ) else {
            return Err(self.file.damaged(format!("the data of tensor {} does not fit its shape", tensor.name)));
        };
        file.require(offset, len, &format!("tensor {}", tensor.name))?;
        Ok(Some((file, offset)))
    }

    fn open_external(&self, location: &'a str) -> Result<Arc<InputFile>> {
        if let Some(file) = self.external.borrow().get(location) {
            return Ok(file.clone());
        }
        let model = &self.file.path;
        let outside = || {
            self.file.unsupported(format!(
                "keeps weights in {location}, outside its folder. Export it again with them inside"
            ))
        };
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let path = model.with_file_name(location);
        let real = path.canonicalize().map_err(|_| Error::damaged(&path, "this part of the ONNX model is missing"))?;
        // In the Hub's cache every file is a link into one other folder, the graph's own file too.
        let folders =
            [model.with_file_name(".").canonicalize(), model.canonicalize().map(|real| real.with_file_name(""))];
        if !folders.into_iter().flatten().any(|folder| real.starts_with(folder)) {
            return Err(outside());
        }
        let file = InputFile::open(&path)?;
        self.external.borrow_mut().insert(location, file.clone());
        Ok(file)
    }
}

/// One of the entries that place a tensor's bytes.
pub(super) fn field<'a>(tensor: &'a Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().take(8).find(|entry| entry.key == key).map(|entry| &*entry.value)
}

/// Within the limits.
pub(super) fn shape(tensor: &Tensor) -> Option<Vec<usize>> {
    let lengths = tensor.dims.iter().take(limits::RANK.most + 1).map(|&len| usize::try_from(len).ok());
    lengths.collect::<Option<Vec<_>>>().filter(|shape| limits::element_count(shape).is_ok())
}
