//! Finds the tensors in a pickle, however they are wrapped, and names each by the keys that lead to it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::pickle::{Id, Object, Pickle};
use crate::contents::Contents;
use crate::error::Result;
use crate::file::InputFile;
use crate::limits;
use crate::stored::{Encoding, Entry, Run, unread_type};
use crate::strided::{self, Axis, Views};

/// Keys that would make a longer name are data, such as transcripts, and lead to no weight.
const MAX_NAME_BYTES: usize = 512;
/// The attributes in which a saved module keeps its tensors and its children. They are no part of a name.
const MODULE_TABLES: [&str; 3] = ["_parameters", "_buffers", "_modules"];

/// The bytes of the file that each storage takes, by key.
pub(super) type Storages = HashMap<String, Range<u64>>;

/// A reference to a storage: `("storage", class, key, device, length)`.
pub(super) struct Storage<'a> {
    pub(super) key: &'a str,
    /// Such as `Half`.
    element: &'a str,
}

impl<'a> Storage<'a> {
    pub(super) fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let Object::Persistent(reference) = pickle.objects[id] else { return None };
        let &[_, class, key, ..] = pickle.sequence(reference)? else { return None };
        let element = pickle.global(class)?.rsplit('.').next()?.strip_suffix("Storage")?;
        Some(Self { key: pickle.text(key).filter(|key| key.len() <= MAX_NAME_BYTES)?, element })
    }

    pub(super) fn element_size(&self) -> u64 {
        match self.element {
            "ComplexDouble" => 16,
            "Double" | "Long" | "ComplexFloat" => 8,
            "Float" | "Int" | "QInt32" => 4,
            "Half" | "BFloat16" | "Short" => 2,
            _ => 1,
        }
    }
}

/// A view of a storage.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Tensor<'a> {
    key: &'a str,
    element: &'a str,
    offset: usize,
    axes: Vec<Axis>,
}

pub(super) fn collect(
    file: &Arc<InputFile>,
    pickle: &Pickle,
    storages: &Storages,
    views: &Arc<Views>,
) -> Result<Contents> {
    let (contents, visited) = (Contents::new("pytorch", &file.path), vec![false; pickle.objects.len()]);
    let mut walk = Walk { file, pickle, storages, views, contents, visited, tensors: HashMap::new() };
    walk.visit(pickle.root, "", 0)?;
    Ok(walk.contents)
}

struct Walk<'a> {
    file: &'a Arc<InputFile>,
    pickle: &'a Pickle,
    storages: &'a Storages,
    views: &'a Arc<Views>,
    contents: Contents,
    visited: Vec<bool>,
    /// Equal views give one constant, which is how a tied output matrix is known without reading it.
    tensors: HashMap<Tensor<'a>, Entry>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, id: Id, name: &str, depth: u64) -> Result<()> {
        limits::NESTING.check(&self.file.path, depth)?;
        let pickle = self.pickle;
        match &pickle.objects[id] {
            Object::Integer(_) => self.note_heads(name, pickle.size(id)),
            &Object::Call { callee, arguments, .. } => {
                match (pickle.global(callee).unwrap_or("code"), pickle.sequence(arguments).unwrap_or_default()) {
                    ("torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2", arguments) => {
                        let entry = self.tensor(name, arguments)?;
                        return self.contents.insert(name, entry);
                    }
                    ("torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", &[data, ..]) => {
                        return self.visit(data, name, depth + 1);
                    }
                    (callee, _) if ["weight", "bias", "positional_embedding"].iter().any(|end| name.ends_with(end)) => {
                        let why = format!("the pickle calls {callee} to make it, and wgc runs no code from a file");
                        return self.contents.insert(name, Err(why));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        if std::mem::replace(&mut self.visited[id], true) {
            return Ok(());
        }
        self.visit_children(id, name, depth + 1)
    }

    fn visit_children(&mut self, id: Id, name: &str, depth: u64) -> Result<()> {
        let pickle = self.pickle;
        let child = |walk: &mut Self, key: &str, value| match name.len() + key.len() {
            MAX_NAME_BYTES.. => Ok(()),
            _ if name.is_empty() => walk.visit(value, key, depth),
            _ => walk.visit(value, &format!("{name}.{key}"), depth),
        };
        for (index, &item) in pickle.sequence(id).unwrap_or_default().iter().enumerate() {
            child(self, &index.to_string(), item)?;
        }
        // Integer keys, as in an optimizer's state, never lead to a weight.
        let named = |id| pickle.pairs(id).iter().filter_map(|&[key, value]| Some((pickle.text(key)?, value)));
        named(id).try_for_each(|(key, value)| child(self, key, value))?;

        let Object::Call { state: Some(state), .. } = pickle.objects[id] else { return Ok(()) };
        if std::mem::replace(&mut self.visited[state], true) {
            return Ok(());
        }
        let is_module = named(state).any(|(key, _)| key == "_modules");
        for (key, value) in named(state) {
            if is_module && MODULE_TABLES.contains(&key) {
                self.visit(value, name, depth)?;
            } else if !is_module || key == "dims" || key == "config" {
                child(self, key, value)?;
            }
        }
        Ok(())
    }

    /// OpenAI's files and whole saved models state what shapes cannot.
    fn note_heads(&mut self, name: &str, count: Option<usize>) {
        let heads = &mut self.contents.heads;
        if name.ends_with("dims.n_audio_head") || name.ends_with("config.encoder_attention_heads") {
            heads.encoder = count;
        } else if name.ends_with("dims.n_text_head") || name.ends_with("config.decoder_attention_heads") {
            heads.decoder = count;
        }
    }

    fn tensor(&mut self, name: &str, arguments: &[Id]) -> Result<Entry> {
        // The seventh marks a view whose values are still to be negated.
        if arguments.get(6).is_some_and(|&flags| !self.pickle.pairs(flags).is_empty()) {
            return Ok(Err("it is a negated or conjugated view".into()));
        }
        let Some(tensor) = self.describe(arguments) else {
            return Ok(Err(format!(
                "its storage, shape or strides are malformed, or it has over {} axes",
                limits::RANK.most
            )));
        };
        if let Some(entry) = self.tensors.get(&tensor) {
            return Ok(entry.clone());
        }
        let encoding = match tensor.element {
            "Float" => Encoding::F32,
            "Half" => Encoding::F16,
            "BFloat16" => Encoding::Bf16,
            other => return Ok(Err(unread_type(other))),
        };
        let byte = |element: usize| (element as u64).saturating_mul(encoding.byte_len(1) as u64);
        let end = byte(tensor.offset.saturating_add(strided::extent(&tensor.axes)));
        let Some(storage) = self.storages.get(tensor.key).filter(|storage| end <= storage.end - storage.start) else {
            return Err(self.file.damaged(format!("is incomplete: it lacks data for tensor {name}")));
        };
        let run = Run { file: self.file.clone(), offset: storage.start + byte(tensor.offset), encoding };
        let entry = self.views.tensor(run, name, &tensor.axes)?;
        self.tensors.insert(tensor, entry.clone());
        Ok(entry)
    }

    fn describe(&self, arguments: &[Id]) -> Option<Tensor<'a>> {
        let (pickle, &[storage, offset, shape, strides, ..]) = (self.pickle, arguments) else { return None };
        let Storage { key, element } = Storage::of(pickle, storage)?;
        let (shape, strides) = (pickle.sequence(shape)?, pickle.sequence(strides)?);
        if shape.len() != strides.len() || shape.len() > limits::RANK.most {
            return None;
        }
        let axis = |(&len, &stride)| Some(Axis { len: pickle.size(len)?, stride: pickle.size(stride)? });
        let axes = shape.iter().zip(strides).map(axis).collect::<Option<_>>()?;
        Some(Tensor { key, element, offset: pickle.size(offset)?, axes })
    }
}
