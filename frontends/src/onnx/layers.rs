//! Recognises single layers. Each function takes a layer's output, and gives its weights and its input.

use wgc_codecs::onnx::Node;

use super::graph::{Graph, MatchResult, NodeExt};
use super::pattern::{self, EPSILON, GELU, NORMALIZED};
use super::store::Weight;

/// A linear layer, a convolution or a layer norm, with its weights in the checkpoint's layout.
#[derive(Clone)]
pub(super) struct LayerWeights<'a> {
    pub(super) input: &'a str,
    pub(super) weight: Weight<'a>,
    pub(super) bias: Option<Weight<'a>>,
}

impl<'a> Graph<'a> {
    /// Splits `value` into some other value and a constant vector, if `op_type` combines two such.
    fn with_vector(&self, value: &'a str, op_type: &str) -> Option<(&'a str, Weight<'a>)> {
        let orders = self.made_by(value, op_type)?.either_order();
        orders.into_iter().find_map(|[other, vector]| Some((other, self.weight(vector, 1)?)))
    }

    /// The node behind `value` and any bias that is added to it.
    fn biased(&self, value: &'a str) -> (&'a str, Option<Weight<'a>>) {
        let (value, bias) = self.with_vector(value, "Add").map_or((value, None), |(value, bias)| (value, Some(bias)));
        (self.source(value), bias)
    }

    /// The bias of a node that may take one itself. There must not be two.
    fn one_bias(&self, node: &'a Node, added: Option<Weight<'a>>) -> Option<Option<Weight<'a>>> {
        match (node.operand(2), added) {
            ("", added) => Some(added),
            (own, None) => self.weight(own, 1).map(Some),
            _ => None,
        }
    }

    pub(super) fn linear(&self, value: &'a str) -> Option<LayerWeights<'a>> {
        let (product, added) = self.biased(value);
        let node = self.producer(product).filter(|node| node.is_any(&["MatMul", "Gemm"]))?;
        if node.float("alpha", 1.0) != 1.0 || node.float("beta", 1.0) != 1.0 || node.integer("transA", 0) != 0 {
            return None;
        }
        let matrix = self.weight(node.operand(1), 2)?;
        let weight = if node.integer("transB", 0) == 0 { matrix.transposed() } else { matrix };
        Some(LayerWeights { input: self.source(node.operand(0)), weight, bias: self.one_bias(node, added)? })
    }

    /// `(W · xᵀ)ᵀ`, as sherpa-onnx's export spells its logits.
    pub(super) fn transposed_linear(&self, value: &'a str) -> Option<LayerWeights<'a>> {
        let product = self.made_by(value, "MatMul")?;
        Some(LayerWeights {
            input: self.source(product.operand(1)),
            weight: self.weight(product.operand(0), 2)?,
            bias: None,
        })
    }

    pub(super) fn expect_linear(&self, value: &'a str) -> MatchResult<LayerWeights<'a>> {
        self.linear(value).ok_or_else(|| self.unexpected(self.biased(value).0, "a linear layer"))
    }

    pub(super) fn convolution(&self, value: &'a str, stride: i64) -> MatchResult<LayerWeights<'a>> {
        let (value, added) = self.biased(value);
        let is_whispers = |node: &&Node| {
            let first = |name| node.integers(name).first().copied().unwrap_or(1);
            node.is("Conv")
                && node.integers("pads") == [1, 1]
                && (first("strides"), first("dilations"), node.integer("group", 1)) == (stride, 1, 1)
        };
        let layer = self.producer(value).filter(is_whispers).and_then(|node| {
            let (weight, bias) = (self.weight(node.operand(1), 3)?, self.one_bias(node, added)?);
            Some(LayerWeights { input: self.source(node.operand(0)), weight, bias })
        });
        layer.ok_or_else(|| self.unexpected(value, &format!("a convolution of stride {stride}")))
    }

    pub(super) fn norm(&self, value: &'a str) -> MatchResult<LayerWeights<'a>> {
        let (value, added) = self.biased(value);
        let layer = match self.made_by(value, "LayerNormalization") {
            Some(node) => self.whole_norm(node, added),
            None => self.with_vector(value, "Mul").and_then(|(normalized, weight)| {
                Some(LayerWeights { input: self.source(self.argument(NORMALIZED, normalized)?), weight, bias: added })
            }),
        };
        layer.ok_or_else(|| self.unexpected(value, "a layer norm with an epsilon of 1e-5"))
    }

    fn whole_norm(&self, node: &'a Node, added: Option<Weight<'a>>) -> Option<LayerWeights<'a>> {
        let is_whispers = pattern::is_feature_axis(node.integer("axis", -1))
            && pattern::is_near(node.float("epsilon", EPSILON as f32).into(), EPSILON);
        let (weight, bias) = (self.weight(node.operand(1), 1)?, self.one_bias(node, added)?);
        is_whispers.then(|| LayerWeights { input: self.source(node.operand(0)), weight, bias })
    }

    /// The input of a GELU in its exact form.
    pub(super) fn gelu(&self, value: &'a str) -> Option<&'a str> {
        match self.made_by(value, "Gelu") {
            Some(node) => {
                let form = node.attribute("approximate").and_then(|form| form.s.as_deref());
                form.is_none_or(|form| form == b"none").then(|| node.operand(0))
            }
            None => self.argument(GELU, self.source(value)),
        }
    }

    pub(super) fn expect_gelu(&self, value: &'a str) -> MatchResult<&'a str> {
        self.gelu(value).ok_or_else(|| self.unexpected(self.source(value), "a GELU"))
    }
}
