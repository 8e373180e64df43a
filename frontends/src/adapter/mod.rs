//! PEFT's LoRA and its variants. Merging only wraps the base's leaves, so it happens as the weights stream by.
//!
//! The result computes what the unmerged model does. An update to the embedding or to the output matrix therefore
//! unties the two, where PEFT's own merge would change both.

mod config;
mod keys;
mod token_rows;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wgc_ir::{Constant, DType};

use self::config::{Config, unmergeable};
use self::keys::{Parameter, Role};
use self::token_rows::TokenRows;
use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::layout::{ADAPTER_CONFIG, ADAPTER_FOLDER};
use crate::low_rank::LowRank;
use crate::model::UncheckedModel;
use crate::names::{EMBEDDING, OUTPUT};
use crate::side_files;

/// The tensors of one module, with their names in the file.
type Tensors = BTreeMap<Role, (String, Constant)>;

pub(crate) fn is_adapter(contents: &Contents) -> bool {
    contents.tensors.keys().any(|name| name.contains(".lora_"))
        || !contents.has_model() && contents.path.with_file_name(ADAPTER_CONFIG).exists()
}

/// Whether the base was saved too. An adapter alone keeps the frozen weight only of the embedding and the output.
fn has_frozen_layers(contents: &Contents) -> bool {
    let is_frozen_layer = |name: &String| {
        name.ends_with(".base_layer.weight") && !name.contains("embed_tokens") && !name.contains("proj_out")
    };
    contents.tensors.keys().any(is_frozen_layer)
}

pub(crate) struct Adapter {
    path: PathBuf,
    config_path: PathBuf,
    config: Config,
    modules: BTreeMap<String, Tensors>,
}

impl Adapter {
    /// Takes the adapter's tensors out of `contents`. A whole model that was saved unmerged leaves its base there.
    pub(crate) fn split_off(contents: &mut Contents) -> Result<Self> {
        let path = contents.path.clone();
        let places = [path.with_file_name(ADAPTER_CONFIG), path.with_file_name(ADAPTER_FOLDER).join(ADAPTER_CONFIG)];
        let config_path = places.into_iter().find(|place| place.exists()).ok_or_else(|| {
            Error::unsupported(
                &path,
                format!("holds a LoRA adapter, whose scale is in its {ADAPTER_CONFIG}. Put that beside it"),
            )
        })?;
        let config = Config::read(&config_path)?;

        let is_whole = has_frozen_layers(contents);
        let mut modules = BTreeMap::<String, Tensors>::new();
        for (name, entry) in std::mem::take(&mut contents.tensors) {
            match keys::parse(&name) {
                Some((module, Role::Wrapped(parameter) | Role::Plain(parameter))) if is_whole => {
                    contents.insert(&parameter.of(&module), entry)?;
                }
                None if is_whole && !name.contains(".lora_") => contents.insert(&name, entry)?,
                Some((module, role)) => {
                    let tensor = (name.clone(), contents.needed(&name, &entry)?.values.clone());
                    if modules.entry(module).or_default().insert(role, tensor).is_some() {
                        return Err(unmergeable(&path, format!("holds a second adapter, with the tensor {name}")));
                    }
                }
                None => return Err(not_understood(&path, &name)),
            }
        }
        if modules.is_empty() {
            return Err(Error::damaged(&path, "is an adapter without any tensors"));
        }
        if !is_whole {
            config.check_base_is_unchanged(&config_path)?;
        }
        Ok(Self { path, config_path, config, modules })
    }

    pub(crate) fn base_name(&self) -> Option<&str> {
        self.config.base_model_name_or_path.as_deref().filter(|name| !name.is_empty())
    }

    /// Makes `model`, which is the base, into the adapted model. `own` is what the adapter was split off.
    pub(crate) fn adopt(&self, model: &mut UncheckedModel, own: Contents) -> Result<()> {
        side_files::check_audio(&own.provenance)?;
        if side_files::has_tokenizer(&own.provenance.side_files) {
            model.tokens = None;
        }
        let files = &mut model.provenance;
        files.weight_files.extend(own.provenance.weight_files);
        files.side_files = side_files::overlay(own.provenance.side_files, std::mem::take(&mut files.side_files));
        if let Some(revision) = self.config.revision.as_ref().filter(|revision| *revision != "main") {
            let path = self.config_path.display();
            files.warnings.push(format!("{path}: names revision {revision} of its base. Give that one with --base"));
        }
        model.path.clone_from(&self.path);
        Ok(())
    }

    pub(crate) fn merge_into(&self, model: &mut UncheckedModel) -> Result<()> {
        model.provenance.container += " with a LoRA adapter";
        model.provenance.side_files.push(self.config_path.clone());
        model.tie_output();
        let was_tied = !model.weights.contains_key(OUTPUT);
        let weights = &mut model.weights;
        self.replace(weights, false)?;
        self.replace_token_rows(weights)?;
        if let Some(embedding) = weights.get(EMBEDDING).cloned() {
            weights.entry(OUTPUT.into()).or_insert(embedding);
        }
        self.replace(weights, true)?;
        self.modules.iter().try_for_each(|(module, tensors)| self.update(weights, module, tensors))?;
        if was_tied && self.config.ensure_weight_tying == Some(true) {
            weights.remove(OUTPUT);
        }
        Ok(())
    }

    /// Puts in the whole tensors that the adapter brings: those of trained `copies` of modules, or the others.
    fn replace(&self, weights: &mut BTreeMap<String, Constant>, copies: bool) -> Result<()> {
        for (module, tensors) in &self.modules {
            for (&role, (stored_name, values)) in tensors {
                let (parameter, is_copy) = match role {
                    Role::Wrapped(parameter) => (parameter, false),
                    Role::Plain(parameter) => (parameter, self.config.trains_copy_of(module)),
                    Role::Copy(parameter) => (parameter, true),
                    _ => continue,
                };
                let name = keys::canonical(module).map(|module| parameter.of(&module));
                let name = name.filter(|name| name == OUTPUT || weights.contains_key(name));
                let name = name.ok_or_else(|| self.misfit(stored_name))?;
                if is_copy == copies {
                    weights.insert(name, values.clone());
                }
            }
        }
        Ok(())
    }

    /// Puts in the rows of `trainable_token_indices`. PEFT keeps a tied output matrix tied to them.
    fn replace_token_rows(&self, weights: &mut BTreeMap<String, Constant>) -> Result<()> {
        for (module, tensors) in &self.modules {
            let Some((stored_name, trained)) = tensors.get(&Role::TokenRows) else { continue };
            let name = keys::canonical(module).map(|module| Parameter::Weight.of(&module)).unwrap_or_default();
            if name == OUTPUT && !weights.contains_key(OUTPUT) {
                continue;
            }
            let unlisted =
                || Error::damaged(&self.config_path, format!("lists no tokens for the tensor {stored_name}"));
            let tokens = self.config.trained_tokens(module).ok_or_else(unlisted)?;
            let table = weights.get_mut(&name).ok_or_else(|| self.misfit(stored_name))?;
            let merged = TokenRows::new(table, trained, tokens).ok_or_else(|| self.misfit(stored_name))?;
            *table = Constant::lazy(&self.path.display().to_string(), &name, table.shape(), merged);
        }
        Ok(())
    }

    fn update(&self, weights: &mut BTreeMap<String, Constant>, module: &str, tensors: &Tensors) -> Result<()> {
        let roles: Vec<Role> = tensors.range(Role::Down..Role::InitialRank).map(|(&role, _)| role).collect();
        let Some((stored_name, _)) = roles.last().map(|role| &tensors[role]) else { return Ok(()) };
        let tensor = |role| tensors.get(&role).map(|(_, values)| values.clone());
        let part = |role| tensors[&role].1.clone();
        let (up, down) = match (&roles[..], self.config.is_adaptive()) {
            ([Role::Down, Role::Up] | [Role::Down, Role::Up, Role::UpBias | Role::Lengths], false)
            | ([Role::Down, Role::Up, Role::Singular], true) => (part(Role::Up), part(Role::Down)),
            // An embedding's rows are its inputs.
            ([Role::EmbeddingDown, Role::EmbeddingUp], false) => {
                (self.transposed(&part(Role::EmbeddingDown))?, self.transposed(&part(Role::EmbeddingUp))?)
            }
            _ => return Err(not_understood(&self.path, stored_name)),
        };
        let scale = self
            .config
            .scale(module.rsplit_once("base_model.model.").map_or(module, |split| split.1), down.row_count());
        let target = keys::canonical(module).ok_or_else(|| self.misfit(stored_name))?;
        let mut apply = |parameter: Parameter, up, down, singular, lengths| {
            let name = parameter.of(&target);
            let weight = weights.get_mut(&name).ok_or_else(|| self.misfit(stored_name))?;
            let merged = LowRank { base: weight.clone(), up, down, scale, singular, lengths };
            if !merged.fits() {
                return Err(self.misfit(stored_name));
            }
            *weight = Constant::lazy(&self.path.display().to_string(), &name, weight.shape(), merged);
            Ok(())
        };
        apply(Parameter::Weight, up, down, tensor(Role::Singular), tensor(Role::Lengths))?;
        match tensor(Role::UpBias) {
            // What is added to every key cancels in the softmax.
            Some(bias) if !target.ends_with(".k_proj") => {
                let one = Constant::scalar(1.0, DType::F32).reshape(&[1]).map_err(|_| self.misfit(stored_name))?;
                apply(Parameter::Bias, bias, one, None, None)
            }
            _ => Ok(()),
        }
    }

    /// Read now and kept, since every block of the embedding would otherwise read all of it.
    fn transposed(&self, matrix: &Constant) -> Result<Constant> {
        let kept =
            matrix.transpose().and_then(|turned| Constant::literal(DType::F32, turned.shape(), turned.to_vec()?));
        kept.map_err(|error| Error::unsupported(&self.path, error))
    }

    fn misfit(&self, tensor: &str) -> Error {
        let reason =
            format!("tensor {tensor} fits no weight of the base. Give the model it was trained on with --base");
        Error::unsupported(&self.path, reason)
    }
}

fn not_understood(path: &Path, tensor: &str) -> Error {
    unmergeable(path, format!("holds the tensor {tensor}, of an unknown kind or without its partner"))
}
