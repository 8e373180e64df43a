//! The formulas that exporters spell out node by node.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use Pattern::{AnyOf, Mean, Number, Op, X};
use wgc_codecs::onnx::Node;

use super::graph::{Graph, NodeExt};

pub(super) const EPSILON: f64 = 1e-5;

/// A function of one value.
#[derive(Clone, Copy)]
pub(super) enum Pattern {
    X,
    Number(f64),
    /// `Add` and `Mul` match either way round.
    Op(&'static str, &'static [Pattern]),
    /// Over the last axis.
    Mean(&'static Pattern),
    AnyOf(&'static [Pattern]),
}

const HALF: Pattern = Number(0.5);
const OVER_ROOT_2: Pattern = AnyOf(&[Op("Div", &[X, Number(SQRT_2)]), Op("Mul", &[X, Number(FRAC_1_SQRT_2)])]);
const GATE: Pattern = Op("Add", &[Op("Erf", &[OVER_ROOT_2]), Number(1.0)]);

/// x · ½ · (1 + erf(x / √2)), grouped in each way.
pub(super) const GELU: Pattern = AnyOf(&[
    Op("Mul", &[Op("Mul", &[X, GATE]), HALF]),
    Op("Mul", &[Op("Mul", &[GATE, HALF]), X]),
    Op("Mul", &[Op("Mul", &[X, HALF]), GATE]),
]);

const CENTRED: Pattern = Op("Sub", &[X, Mean(&X)]);
const VARIANCE: Pattern = Mean(&AnyOf(&[Op("Pow", &[CENTRED, Number(2.0)]), Op("Mul", &[CENTRED, CENTRED])]));

/// (x - mean) / √(variance + ε)
pub(super) const NORMALIZED: Pattern = Op("Div", &[CENTRED, Op("Sqrt", &[Op("Add", &[VARIANCE, Number(EPSILON)])])]);

/// Equal, or as near as rounding to f16 leaves two numbers.
pub(super) fn is_near(found: f64, expected: f64) -> bool {
    (found / expected - 1.0).abs() < 2e-3
}

/// Whether this is the axis of features, in a `[batch, position, feature]` stream.
pub(super) fn is_feature_axis(axis: i64) -> bool {
    axis == -1 || axis == 2
}

impl<'a> Graph<'a> {
    /// What `pattern` is applied to, if that is how `value` is made.
    pub(super) fn argument(&self, pattern: Pattern, value: &'a str) -> Option<&'a str> {
        self.bind(pattern, value, None)?
    }

    /// On a match, the value of `X`: the given one, or else the one found, if the pattern has any.
    fn bind(&self, pattern: Pattern, value: &'a str, x: Option<&'a str>) -> Option<Option<&'a str>> {
        let value = self.skip(value, Node::is_copy);
        let node = |op_type| self.producer(value).filter(|node| node.is(op_type));
        match pattern {
            X => x.is_none_or(|x| x == value).then_some(Some(value)),
            Number(expected) => is_near(self.number(value)?, expected).then_some(x),
            AnyOf(patterns) => patterns.iter().find_map(|&pattern| self.bind(pattern, value, x)),
            Mean(&inner) => {
                let mean = node("ReduceMean").filter(|mean| mean.integer("keepdims", 1) == 1)?;
                let axis = match mean.integers("axes") {
                    &[axis] => axis,
                    _ => self.number(mean.operand(1))? as i64,
                };
                self.bind(inner, mean.operand(0), x).filter(|_| is_feature_axis(axis))
            }
            Op(op_type, patterns) => {
                let orders = node(op_type)?.either_order();
                orders[..if matches!(op_type, "Add" | "Mul") { 2 } else { 1 }].iter().find_map(|operands| {
                    patterns.iter().zip(operands).try_fold(x, |x, (&pattern, operand)| self.bind(pattern, operand, x))
                })
            }
        }
    }
}
