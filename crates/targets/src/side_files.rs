//! transformers' side files, for a target that writes only some of them, or changes one.

use serde_json::Value;
use wgc_api::emit::{Contents, Files};
use wgc_api::{Checkpoint, Plan, Result};

pub(crate) struct SideFiles {
    files: Files,
    /// The `(layer, head)` pairs that word times come from.
    pub alignment_heads: Vec<(usize, usize)>,
}

impl SideFiles {
    /// Their warnings go to `plan`, and the files do not.
    pub(crate) fn new(checkpoint: &Checkpoint, plan: &mut Plan) -> Result<Self> {
        let mut aside = Plan::new(plan.recipe.clone(), "");
        let alignment_heads = aside.add_side_files(checkpoint)?;
        plan.warnings.append(&mut aside.warnings);
        Ok(Self { files: aside.files, alignment_heads })
    }

    fn get(&self, name: &str) -> &Contents {
        self.files.get(name).expect("it is a side file")
    }

    pub(crate) fn json(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.get(name).to_vec()?).expect("wgc writes JSON"))
    }

    pub(crate) fn copy(&self, names: &[&str], plan: &mut Plan) {
        names.iter().for_each(|name| plan.files.add(name, self.get(name).clone()));
    }
}
