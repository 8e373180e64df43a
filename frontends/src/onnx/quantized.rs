//! Sees through ONNX Runtime's quantizers: each op on codes is taken for the float op that it was made from.

use wgc_codecs::onnx::{Attribute, Node, Tensor, data_type};
use wgc_ir::{Constant, DType};

use super::coding::{Coding, Layout, Unquantized};
use super::graph::{Graph, MatchResult, NodeExt};
use super::store::{Weight, shape};
use crate::coded::Decoding;
use crate::stored::{Encoding, Entry, Run, Stored};
use crate::strided::row_major;

/// No weight has more channels.
const MAX_CHANNELS: usize = 1 << 20;
/// Ops that quantize in some other way.
const UNREAD: [&str; 4] = ["QLinear", "Bnb4", "BlockQuantized", "QuantizeMatMul"];

impl<'a> Graph<'a> {
    pub(super) fn unquantized(&self) -> MatchResult<Unquantized> {
        let mut found = Unquantized::default();
        for node in self.nodes() {
            if UNREAD.iter().any(|part| node.op_type.contains(part)) {
                return Err(self.refuse(format!("is quantized with {}, which wgc does not read", node.op_type)));
            }
            let Some((plain, coding)) = self
                .integer_product(node)
                .or_else(|| block_product(node))
                .or_else(|| self.conversion(node))
                .or_else(|| self.decoded_rows(node))
            else {
                continue;
            };
            found.nodes.push(plain);
            found.codings.extend(coding);
        }
        Ok(found)
    }

    /// `cast(codes of x · codes of a weight) · (x's scale · the weight's)`
    fn integer_product(&self, node: &'a Node) -> Option<(Node, Option<(String, Coding)>)> {
        let factors = |[product, scales]: [&'a str; 2]| {
            let product = self
                .producer(self.skip(product, Node::is_copy))
                .filter(|node| node.is_any(&["MatMulInteger", "ConvInteger"]))?;
            let rounding = self.producer(product.operand(0)).filter(|node| node.is("DynamicQuantizeLinear"))?;
            let orders = self.producer(scales).filter(|node| node.is("Mul"))?.either_order();
            let [_, scales] =
                orders.into_iter().find(|[own, _]| rounding.output.get(1).is_some_and(|scale| scale == own))?;
            Some((product, rounding.operand(0), scales))
        };
        let (product, x, scales) = node.either_order().into_iter().filter(|_| node.is("Mul")).find_map(factors)?;
        let (op, axis) = if product.is("ConvInteger") { ("Conv", 0) } else { ("MatMul", 1) };
        let codes = self.skip(product.operand(1), Node::is_layout);
        let layout = Layout::Channels((codes == product.operand(1)).then_some(axis));
        let coding = Coding { scales: scales.into(), zero_points: product.operand(3).into(), layout };
        Some((like(node, op, &[x, product.operand(1)], product.attribute.clone()), Some((codes.into(), coding))))
    }

    /// To codes or back. A table's rows may be picked before they are decoded.
    fn conversion(&self, node: &'a Node) -> Option<(Node, Option<(String, Coding)>)> {
        let is_conversion = ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"].contains(&&*node.op_type);
        let copy = Some(like(node, "Identity", &[node.operand(0)], Vec::new()))
            .filter(|_| is_conversion && node.integer("block_size", 0) == 0)?;
        let codes = self.skip(node.operand(0), |node| node.is_layout() || node.is_any(&["Gather", "Slice"]));
        let coding = self.tensor(codes).filter(|_| node.op_type == "DequantizeLinear").map(|tensor| {
            let axis = node.integer("axis", 1).rem_euclid(tensor.dims.len().max(1) as i64) as usize;
            let layout = Layout::Channels((codes == node.operand(0)).then_some(axis));
            (codes.into(), Coding { scales: node.operand(1).into(), zero_points: node.operand(2).into(), layout })
        });
        Some((copy, coding))
    }

    /// `(codes[i] - zero_points[i]) · scales[i]`
    fn decoded_rows(&self, node: &'a Node) -> Option<(Node, Option<(String, Coding)>)> {
        let lookup = |name| {
            let gather = self.producer(self.skip(name, Node::is_copy)).filter(|node| node.is("Gather"))?;
            self.tensor(gather.operand(0)).map(|_| gather)
        };
        let steps = self.producer(node.operand(0)).filter(|steps| node.is("Mul") && steps.is("Sub"))?;
        let (codes, zero_points, scales) =
            (lookup(steps.operand(0))?, lookup(steps.operand(1))?, lookup(node.operand(1))?);
        let [table, zero_points, scales] = [codes, zero_points, scales].map(|gather| gather.operand(0).to_owned());
        let coding = Coding { scales, zero_points, layout: Layout::Channels(Some(0)) };
        Some((like(node, "Identity", &[codes.output.first()?], Vec::new()), Some((table, coding))))
    }

    /// The weight that a tensor of codes stands for.
    pub(super) fn decoded(&self, tensor: &'a Tensor, weight: &Weight<'a>, coding: &'a Coding) -> MatchResult<Entry> {
        let unfit = || Err("it is quantized in a way that wgc does not read".to_owned());
        let parts = match coding.layout {
            Layout::Channels(axis) => self.channels(tensor, weight, coding, axis)?,
            Layout::Blocks { shape, bits } => self.blocks(tensor, weight, coding, shape, bits)?,
        };
        Ok(parts.map_or_else(unfit, |(codes, scales, zero_points)| {
            Decoding::ZeroPoints { scales, zero_points }.apply(codes)
        }))
    }

    fn channels(
        &self,
        tensor: &'a Tensor,
        weight: &Weight<'a>,
        coding: &'a Coding,
        axis: Option<usize>,
    ) -> MatchResult<Parts> {
        let encoding = match tensor.data_type {
            data_type::UINT8 => Encoding::Unsigned(8),
            data_type::INT8 => Encoding::Signed(8),
            _ => return Ok(None),
        };
        let channel = axis.and_then(|axis| row_major(&shape(tensor)?).get(axis).copied());
        let spread = |name: &'a str| {
            let numbers = if name.is_empty() { vec![0.0] } else { self.numbers(name, MAX_CHANNELS)? };
            let shape = match &weight.axes[..] {
                _ if numbers.len() == 1 => [1, 1],
                [rows, ..] if Some(*rows) == channel => [rows.len, 1],
                [_, columns] if Some(*columns) == channel => [1, columns.len],
                _ => return None,
            };
            Constant::literal(DType::F32, &shape, numbers.into_iter().map(|number| number as f32)).ok()
        };
        let codes = self.view(tensor, weight, encoding)?;
        Ok((|| Some((codes.ok()?, spread(&coding.scales)?, spread(&coding.zero_points)?)))())
    }

    fn blocks(
        &self,
        tensor: &'a Tensor,
        weight: &Weight<'a>,
        coding: &'a Coding,
        [rows, width]: [usize; 2],
        bits: usize,
    ) -> MatchResult<Parts> {
        // Each part has a row for each of the matrix's, whatever shape it is declared in.
        let packed = |tensor: &'a Tensor| -> MatchResult<Option<Stored>> {
            let count = shape(tensor)
                .filter(|_| tensor.data_type == data_type::UINT8)
                .map(|shape| shape.iter().product::<usize>() * 8 / bits);
            let (Some(count), Some((file, offset))) =
                (count.filter(|count| count.is_multiple_of(rows)), self.store.locate(tensor, 1)?)
            else {
                return Ok(None);
            };
            Ok(Run { file, offset, encoding: Encoding::Unsigned(bits) }
                .tensor(&tensor.name, &[rows, count / rows])?
                .ok())
        };
        let scales = self.weight(&coding.scales, 1).or_else(|| self.weight(&coding.scales, 2));
        let Some(scales) = scales.filter(|scales| self.coding(scales.name).is_none()) else { return Ok(None) };
        let scales = self
            .entry(&scales)?
            .ok()
            .and_then(|Stored { values, .. }| values.reshape(&[rows, values.element_count() / rows]).ok());
        let zero_points = match self.tensor(&coding.zero_points) {
            Some(tensor) => packed(tensor)?.map(|stored| stored.values),
            None => coding.zero_points.is_empty().then(|| Constant::scalar((1 << (bits - 1)) as f32, DType::F32)),
        };
        let codes =
            packed(tensor)?.filter(|codes| codes.values.row_len() == width && weight.axes == row_major(&[rows, width]));
        Ok((|| Some((codes?, scales?, zero_points?)))())
    }
}

/// Codes, scales and zero points, if they can be read.
type Parts = Option<(Stored, Constant, Constant)>;

fn block_product(node: &Node) -> Option<(Node, Option<(String, Coding)>)> {
    let size = |name| usize::try_from(node.integer(name, 0)).ok().filter(|size| (1..=MAX_CHANNELS).contains(size));
    let bits = usize::try_from(node.integer("bits", 4)).ok().filter(|bits| [2, 4, 8].contains(bits))?;
    // The fifth input would reorder the groups.
    let shape = [size("N")?, size("K").filter(|_| node.op_type == "MatMulNBits" && node.operand(4).is_empty())?];
    let coding = Coding {
        scales: node.operand(2).into(),
        zero_points: node.operand(3).into(),
        layout: Layout::Blocks { shape, bits },
    };
    let transposed = Attribute { name: "transB".into(), i: Some(1), ..Attribute::default() };
    Some((
        like(node, "Gemm", &[node.operand(0), node.operand(1), node.operand(5)], vec![transposed]),
        Some((node.operand(1).into(), coding)),
    ))
}

/// A standard node with the first output of another.
fn like(node: &Node, op: &str, inputs: &[&str], attribute: Vec<Attribute>) -> Node {
    let (input, output) =
        (inputs.iter().map(|&input| input.into()).collect(), node.output.iter().take(1).cloned().collect());
    Node { op_type: op.into(), input, output, attribute, ..Node::default() }
}
