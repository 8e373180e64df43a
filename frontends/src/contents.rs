//! What a reader found in its files, and the way from there to a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use wgc_ir::Constant;
use wgc_whisper::{Checkpoint, HeadCounts, Provenance};

use crate::error::{Error, Result};
use crate::limits;
use crate::names::{EMBEDDING, OUTPUT, Root};
use crate::stored::Entry;

pub(crate) struct Contents {
    /// The file that errors about the model as a whole name.
    pub(crate) path: PathBuf,
    pub(crate) tensors: BTreeMap<String, Entry>,
    pub(crate) heads: HeadCounts,
    pub(crate) provenance: Provenance,
}

impl Contents {
    pub(crate) fn new(container: &str, path: &Path) -> Self {
        let mut provenance = Provenance::default();
        provenance.container = container.into();
        provenance.weight_files.push(path.into());
        Self { path: path.into(), tensors: BTreeMap::new(), heads: HeadCounts::default(), provenance }
    }

    pub(crate) fn insert(&mut self, name: String, entry: Entry) -> Result<()> {
        if self.tensors.contains_key(&name) {
            return Err(Error::damaged(&self.path, format!("holds tensor {name} twice")));
        }
        self.tensors.insert(name, entry);
        limits::TENSORS.check(&self.path, self.tensors.len() as u64).map(drop)
    }

    pub(crate) fn into_checkpoint(mut self) -> Result<Checkpoint> {
        let root = self.root()?;
        let (mut weights, mut dtypes) = (BTreeMap::new(), BTreeSet::new());
        for (stored_name, entry) in &self.tensors {
            let Some(name) = root.weight_name(stored_name) else { continue };
            let stored = entry.as_ref().map_err(|why| {
                let reason = format!("tensor {stored_name} is no weight: {why}. Save the model's plain float weights");
                Error::unsupported(&self.path, reason)
            })?;
            dtypes.insert(stored.encoding.name());
            weights.insert(name, stored.values.clone());
        }
        if let (Some(output), Some(embedding)) = (weights.get(OUTPUT), weights.get(EMBEDDING))
            && same_values(output, embedding)
        {
            weights.remove(OUTPUT);
        }
        self.provenance.dtypes = dtypes.into_iter().map(String::from).collect();
        let checkpoint =
            Checkpoint::new(weights, self.heads).map_err(|source| Error::Model { path: self.path, source });
        Ok(checkpoint?.with_provenance(self.provenance))
    }

    fn root(&self) -> Result<Root> {
        let mut roots = Root::find(self.tensors.keys()).into_iter();
        let reason = match (roots.next(), roots.next()) {
            (Some(root), None) => return Ok(root),
            (Some(one), Some(other)) => format!(
                "holds more than one model, under `{}` and `{}`. Save the one that you want by itself",
                one.prefix, other.prefix
            ),
            (None, _) => "is not a Whisper model: no tensor's name ends in encoder.conv1.weight. \
                          Give a Whisper checkpoint"
                .into(),
        };
        Err(Error::unsupported(&self.path, reason))
    }
}

/// Whether two tensors are equal. One that cannot be read differs, and fails again when it is used.
pub(crate) fn same_values(one: &Constant, other: &Constant) -> bool {
    let block = |tensor: &Constant, rows| tensor.rows(rows).and_then(|rows| rows.to_vec()).ok();
    let same_block = |rows: std::ops::Range<usize>| {
        block(one, rows.clone()).is_some_and(|values| Some(values) == block(other, rows))
    };
    one == other || one.shape() == other.shape() && one.blocks().all(same_block)
}
