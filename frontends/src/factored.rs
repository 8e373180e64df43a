//! LiteASR's layers, in which `x · weight1 · weight2` stands for the product with one matrix.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use wgc_ir::{Constant, Leaf, LeafError};

use crate::error::{Error, Result};
use crate::limits;
use crate::low_rank::LowRank;

/// Replaces each pair of factors by their product, which is computed as it is read.
pub(crate) fn multiply_out(path: &Path, weights: &mut BTreeMap<String, Constant>) -> Result<()> {
    let layers = Vec::from_iter(weights.keys().filter_map(|name| name.strip_suffix(".weight1")).map(String::from));
    for layer in layers {
        let [first, second] = ["weight1", "weight2"].map(|factor| weights.remove(&format!("{layer}.{factor}")));
        let product = first.zip(second).and_then(|(first, second)| product(&first, &second));
        let misfit = |why| Error::damaged(path, format!("the low-rank factors of {layer} {why}"));
        let product = product.ok_or_else(|| misfit("are not two matrices that can be multiplied"))?;
        if weights.insert(format!("{layer}.weight"), product).is_some() {
            return Err(misfit("lie beside a whole matrix"));
        }
        // A factored layer always has a bias. What is added to every key cancels in the softmax.
        if layer.ends_with(".k_proj") {
            weights.remove(&format!("{layer}.bias"));
        }
    }
    Ok(())
}

fn product(first: &Constant, second: &Constant) -> Option<Constant> {
    let (up, down, (file, tensor)) = (second.transpose().ok()?, first.transpose().ok()?, first.origin()?);
    let shape = [up.row_count(), down.row_len()];
    limits::element_count(&shape).ok()?;
    let base = Constant::lazy(file, tensor, &shape, Zeros);
    let product = LowRank { base, up, down, scale: 1.0, singular: None, lengths: None };
    product.fits().then(|| Constant::lazy(file, tensor, &shape, product))
}

struct Zeros;

impl Leaf for Zeros {
    fn read_rows(&self, _: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        out.fill(0.0);
        Ok(())
    }
}
