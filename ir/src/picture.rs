use std::fmt::{Display, Formatter, Result};

use crate::{Module, Node, Op, Value};

/// Prints as a Graphviz picture of some modules, with a box around each layer. Constants are listed in their readers.
pub struct Picture<'m>(pub &'m [Module]);

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "digraph {{\n  node [shape=box, fontname=sans, fontsize=10]\n  edge [fontname=sans, fontsize=8]")?;
        self.0.iter().enumerate().try_for_each(|(index, module)| draw(f, module, &format!("m{index}")))?;
        write!(f, "}}")
    }
}

fn draw(f: &mut Formatter, module: &Module, id: &str) -> Result {
    let source = |value: Value| format!("{id}_{}", module.producer(value).map_or(value, |node| node.result()).0);
    let edge = |f: &mut Formatter, value: Value, to: &str| {
        writeln!(f, "    {} -> {to} [label={}]", source(value), quoted(&module.type_of(value).to_string()))
    };
    writeln!(f, "  subgraph cluster_{id} {{\n    label={}", quoted(module.name()))?;
    for port in module.inputs() {
        writeln!(f, "    {} [shape=ellipse, label={}]", source(port.value), quoted(&port.name))?;
    }
    let drawn: Vec<&Node> = module.nodes().iter().filter(|node| !matches!(node.op, Op::Constant(_))).collect();
    for (index, nodes) in drawn.chunk_by(|a, b| a.layer() == b.layer()).enumerate() {
        writeln!(f, "    subgraph cluster_{id}_{index} {{\n      label={}", quoted(nodes[0].layer()))?;
        for node in nodes {
            let constants = node.operands.iter().filter_map(|&operand| module.as_constant(operand));
            let constants: String = constants.map(|constant| format!("\n{}", constant.tensor_type())).collect();
            let label = format!("{}\n{}{constants}", node.op.name(), node.scope);
            writeln!(f, "      {} [label={}]", source(node.result()), quoted(&label))?;
        }
        writeln!(f, "    }}")?;
    }
    for node in drawn {
        let mut computed = node.operands.iter().filter(|&&operand| module.as_constant(operand).is_none());
        computed.try_for_each(|&operand| edge(f, operand, &source(node.result())))?;
    }
    for (index, port) in module.outputs().iter().enumerate() {
        writeln!(f, "    {id}_output{index} [shape=ellipse, label={}]", quoted(&port.name))?;
        edge(f, port.value, &format!("{id}_output{index}"))?;
    }
    writeln!(f, "  }}")
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
