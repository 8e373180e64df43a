//! Two graphs as the branches of one `If`. Each keeps its own initializers, which point at the same bytes.

use wgc_codecs::onnx::{Attribute, Dimension, Graph, Node, Tensor, ValueInfo, attribute_type, data_type};

use super::graph::{attribute, value_info};

/// The graph that runs `first` if its input `switch` is false, and otherwise `second`.
pub(super) fn either(name: &str, switch: &str, [first, second]: [Graph; 2]) -> Graph {
    let mut input = union(&first.input, &second.input);
    input.push(value_info(switch, data_type::BOOL, vec![Dimension { dim_value: Some(1), dim_param: None }]));
    let output = union(&first.output, &second.output);
    let branches = [("else_branch", first), ("then_branch", second)].map(|(name, graph)| Attribute {
        g: Some(Box::new(branch(graph, &output))),
        ..attribute(name, attribute_type::GRAPH)
    });
    let choice = Node {
        name: format!("{switch}/If"),
        op_type: "If".into(),
        input: vec![switch.into()],
        output: output.iter().map(|port| port.name.clone()).collect(),
        attribute: branches.into(),
        ..Default::default()
    };
    Graph { name: name.into(), node: vec![choice], input, output, ..Default::default() }
}

/// The ports of both in order, with the second's type for any that they share.
fn union(first: &[ValueInfo], second: &[ValueInfo]) -> Vec<ValueInfo> {
    let shared = first.iter().map(|port| named(second, &port.name).unwrap_or(port));
    shared.chain(second.iter().filter(|port| named(first, &port.name).is_none())).cloned().collect()
}

fn named<'p>(ports: &'p [ValueInfo], name: &str) -> Option<&'p ValueInfo> {
    ports.iter().find(|port| port.name == name)
}

/// A graph that reads its inputs from the scope around it, and has exactly these outputs.
fn branch(mut graph: Graph, outputs: &[ValueInfo]) -> Graph {
    graph.input.clear();
    let own = std::mem::take(&mut graph.output);
    for port in outputs {
        if named(&own, &port.name).is_none() {
            let empty = graph.initializer.push_mut(empty_like(port)).name.clone();
            let (name, input, output) = (format!("{empty}/Identity"), vec![empty], vec![port.name.clone()]);
            graph.node.push(Node { name, op_type: "Identity".into(), input, output, ..Default::default() });
        }
        graph.output.push(named(&own, &port.name).unwrap_or(port).clone());
    }
    graph
}

/// A tensor of a port's type, whose symbolic axes have length 0.
fn empty_like(port: &ValueInfo) -> Tensor {
    let declared = port.r#type.clone().and_then(|declared| declared.tensor_type).unwrap_or_default();
    let dims = declared.shape.unwrap_or_default().dim.iter().map(|dim| dim.dim_value.unwrap_or(0)).collect();
    Tensor { name: format!("{}/empty", port.name), data_type: declared.elem_type, dims, ..Default::default() }
}
