use std::collections::HashMap;

use super::term::{Term, unexpected};
use crate::error::ensure;
use crate::{
    Attention, Binary, Builder, Cache, CachePart, Constant, DType, Encoding, Error, Layout, Mask, Module, Op,
    Reduction, Result, Role, TensorType, Unary, Value,
};

/// Reads the text that a [`Module`] prints as. The text is for tests and may change in any release.
///
/// `weights` gives the constant behind each `weight(name, shape)`. A node's types may be left out, and
/// lines that start with `#` are comments.
pub fn parse(text: &str, weights: impl FnMut(&str, &[usize]) -> Option<Constant>) -> Result<Module> {
    parse_with(text, weights, &|_, _, _, _| None)
}

/// Gives the constant behind `quantize(weight, scheme(size), part)`.
type Quantize<'a> = dyn Fn(&Constant, &str, Option<usize>, &str) -> Option<Constant> + 'a;

/// Like [`parse`], for a text that may have quantized weights.
pub fn parse_with(
    text: &str,
    weights: impl FnMut(&str, &[usize]) -> Option<Constant>,
    quantize: &Quantize,
) -> Result<Module> {
    let mut parser =
        Parser { builder: Builder::new(""), values: HashMap::new(), known: HashMap::new(), weights, quantize };
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#')) {
        let parsed = Term::parse_line(line).and_then(|terms| parser.line(&terms));
        parsed.map_err(|error| Error::Malformed(format!("line {number}: {error}")))?;
    }
    parser.builder.finish()
}

struct Parser<'a, W> {
    builder: Builder,
    values: HashMap<String, Value>,
    /// Each weight is asked for once, so that two mentions of it are equal.
    known: HashMap<String, Constant>,
    weights: W,
    quantize: &'a Quantize<'a>,
}

impl<W: FnMut(&str, &[usize]) -> Option<Constant>> Parser<'_, W> {
    fn line(&mut self, terms: &[Term]) -> Result<()> {
        let Some((keyword, rest)) = terms.split_first() else { return Ok(()) };
        match (keyword.word.as_str(), rest) {
            ("module", [name]) => self.builder.module.name = name.word.clone(),
            ("scope", [name]) => self.builder.set_scope(&name.word),
            ("scope", [name, role]) => {
                self.builder.set_scope(&name.word);
                self.builder.set_role(role.one_of(&[Role::Entry, Role::Positions, Role::Suppression, Role::Prefix])?);
            }
            ("input", [name, value, _, declared]) => {
                let input = self.builder.input(&name.word, tensor_type(declared)?);
                self.values.insert(value.word.clone(), input);
            }
            ("output", [name, value]) => self.builder.output(&name.word, self.value(value)?),
            ("tap", [name, value, layout]) => {
                self.builder.tap(
                    &name.word,
                    self.value(value)?,
                    layout.one_of(&[Layout::Rows, Layout::ChannelsFirst])?,
                );
            }
            _ => self.node(terms)?,
        }
        Ok(())
    }

    fn node(&mut self, terms: &[Term]) -> Result<()> {
        let mut sections = terms.split(|term| term.word == "=" || term.word == ":");
        let (Some(names), Some([op, operands @ ..])) = (sections.next(), sections.next()) else {
            return unexpected("a declaration or a node", &terms[0].word);
        };
        let op = self.op(op)?;
        let operands = operands.iter().map(|operand| self.value(operand)).collect::<Result<Vec<_>>>()?;
        let results = self.builder.apply_all(op, &operands)?;
        ensure!(names.len() == results.len(), "{} names for {} results", names.len(), results.len());
        for (declared, &result) in sections.flatten().zip(&results) {
            let (declared, inferred) = (tensor_type(declared)?, self.builder.type_of(result));
            ensure!(declared == *inferred, "declared as {declared}, but the result is {inferred}");
        }
        self.values.extend(names.iter().map(|name| name.word.clone()).zip(results));
        Ok(())
    }

    fn value(&self, name: &Term) -> Result<Value> {
        self.values.get(&name.word).map_or_else(|| unexpected("a defined value", &name.word), |&value| Ok(value))
    }

    fn op(&mut self, term: &Term) -> Result<Op> {
        let size = |label| term.named(label)?.number::<usize>();
        Ok(match (term.word.as_str(), &term.arguments[..]) {
            ("constant", [expr]) => Op::Constant(self.constant(expr)?),
            ("range", [dtype, ..]) => Op::Range {
                start: term.named("start")?.dim(),
                length: term.named("length")?.dim(),
                dtype: dtype.one_of(&DType::ALL)?,
            },
            ("cast", [dtype]) => Op::Cast(dtype.one_of(&DType::ALL)?),
            ("reshape", [shape]) => Op::Reshape(shape.dims()),
            ("transpose", [order]) => Op::Transpose(order.numbers()?),
            ("split", _) => Op::Split { axis: size("axis")?, sizes: term.named("sizes")?.numbers()? },
            ("concat", _) => Op::Concat { axis: size("axis")? },
            ("take", _) => Op::Take { axis: size("axis")? },
            ("average_pairs", _) => Op::AveragePairs { axis: size("axis")? },
            ("repeat_twice", _) => Op::RepeatTwice { axis: size("axis")? },
            ("scatter", _) => Op::Scatter { axis: size("axis")? },
            ("nonzero", _) => Op::Nonzero { count: term.named("count")?.dim() },
            ("round", _) => Op::Round { block: term.optional("block").map(Term::number).transpose()? },
            ("softmax", _) => Op::Softmax { axis: size("axis")? },
            ("reflect_pad", _) => Op::ReflectPad { before: size("before")?, after: size("after")? },
            ("reduce", [kind, _]) => {
                Op::Reduce { kind: kind.one_of(&[Reduction::Max, Reduction::Mean])?, axis: size("axis")? }
            }
            ("conv", _) => Op::Conv { stride: size("stride")?, padding: size("padding")? },
            ("layer_norm", _) => Op::LayerNorm { axis: size("axis")?, epsilon: term.named("epsilon")?.number()? },
            ("attention", _) => Op::Attention(Attention {
                heads: size("heads")?,
                scale: term.named("scale")?.number()?,
                mask: term.named("mask")?.one_of(&[Mask::None, Mask::Causal, Mask::Additive])?,
                probabilities: term.optional("probabilities").map_or(Ok(Vec::new()), Term::numbers)?,
            }),
            ("cache", [part, ..]) => Op::Cache(Cache {
                layer: size("layer")?,
                part: part.one_of(&[CachePart::Key, CachePart::Value])?,
                heads: size("heads")?,
                length: term.optional("length").map(Term::dim),
            }),
            ("dequantize", [encoding]) => {
                Op::Dequantize(encoding.one_of(&[Encoding::Affine, Encoding::Grouped, Encoding::Palette])?)
            }
            (name, _) => {
                return ops_without_attributes().find(|op| op.name() == name).map_or(unexpected("an op", name), Ok);
            }
        })
    }

    fn constant(&mut self, term: &Term) -> Result<Constant> {
        match (term.word.as_str(), &term.arguments[..]) {
            ("weight", [name, shape]) => self.weight(&name.word, &shape.numbers()?),
            ("literal", [dtype, shape, values]) => {
                Constant::literal(dtype.one_of(&DType::ALL)?, &shape.numbers()?, values.numbers()?)
            }
            ("cast", [x, dtype]) => Ok(self.constant(x)?.cast(dtype.one_of(&DType::ALL)?)),
            ("reshape", [x, shape]) => self.constant(x)?.reshape(&shape.numbers()?),
            ("rows", [x, start, end]) => self.constant(x)?.rows(start.number()?..end.number()?),
            ("transpose", [x]) => self.constant(x)?.transpose(),
            ("scale", [x, factors]) => self.constant(x)?.scale(&self.constant(factors)?),
            ("matvec", [x, vector]) => self.constant(x)?.matvec(&self.constant(vector)?, None),
            ("matvec", [x, vector, bias]) => {
                self.constant(x)?.matvec(&self.constant(vector)?, Some(&self.constant(bias)?))
            }
            ("quantize", [x, scheme, part]) => {
                let size = scheme.arguments.first().map(Term::number).transpose()?;
                let found = (self.quantize)(&self.constant(x)?, &scheme.word, size, &part.word);
                found.map_or_else(|| unexpected("a part of a scheme that fits the weight", &scheme.word), Ok)
            }
            (other, _) => unexpected("a constant", other),
        }
    }

    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<Constant> {
        let found = self.known.get(name).cloned().or_else(|| (self.weights)(name, shape));
        let Some(weight) = found.filter(|weight| weight.shape() == shape) else {
            return unexpected(&format!("a known weight of shape {shape:?}"), name);
        };
        self.known.insert(name.into(), weight.clone());
        Ok(weight)
    }
}

fn tensor_type(term: &Term) -> Result<TensorType> {
    Ok(TensorType::new(term.one_of(&DType::ALL)?, term.dims()))
}

fn ops_without_attributes() -> impl Iterator<Item = Op> {
    use Binary::{Add, Div, Equal, LessEqual, Max, Min, Mul, Sub};
    let unary = [Unary::Erf, Unary::Log, Unary::Sqrt].map(Op::Unary);
    let binary = [Add, Sub, Mul, Div, Max, Min, Equal, LessEqual].map(Op::Binary);
    [Op::Gather, Op::Select, Op::MatMul, Op::Einsum, Op::Linear, Op::Gelu].into_iter().chain(unary).chain(binary)
}
