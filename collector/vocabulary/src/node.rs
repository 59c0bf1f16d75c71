//! What a node's definition says in TensorFlow's terms: its shapes, its inputs and its stack.

use std::collections::BTreeMap;

use fleetprof_proto::{
    tensorflow::{AttrValue, TensorShapeProto, attr_value::Value, tensor_shape_proto::Dim, tfprof::code_def::Trace},
    v1::{Frame, NodeDefinition},
};
use prost::Message;

/// Dimension sizes, -1 where unknown. Empty for an unknown rank; a scalar is `[1]`.
pub type Shape = Vec<i64>;

pub const SHAPE_ATTR: &str = "shape";
pub const OUTPUT_SHAPES_ATTR: &str = "_output_shapes";

pub fn attr(node: &NodeDefinition, name: &str) -> Option<Value> {
    AttrValue::decode(&node.attrs.iter().find(|attr| attr.name == name)?.value[..]).ok()?.value
}

/// The name scope that a compiler's op came from.
pub fn scope(node: &NodeDefinition) -> Option<String> {
    let Value::S(scope) = attr(node, crate::SCOPE_ATTRIBUTE)? else { return None };
    Some(String::from_utf8_lossy(&scope).into())
}

pub fn shape(node: &NodeDefinition) -> Shape {
    match attr(node, SHAPE_ATTR) {
        Some(Value::Shape(shape)) => sizes(&shape),
        // tfprof reads any other kind of value as a shape with no dimensions.
        _ if node.attrs.iter().any(|attr| attr.name == SHAPE_ATTR) => vec![1],
        _ => Shape::new(),
    }
}

pub fn output_shapes(node: &NodeDefinition) -> Vec<Shape> {
    match attr(node, OUTPUT_SHAPES_ATTR) {
        Some(Value::List(list)) => list.shape.iter().map(sizes).collect(),
        _ => Vec::new(),
    }
}

fn sizes(shape: &TensorShapeProto) -> Shape {
    if shape.dim.is_empty() && !shape.unknown_rank { vec![1] } else { shape.dim.iter().map(|dim| dim.size).collect() }
}

pub fn shape_proto(shape: &[i64]) -> TensorShapeProto {
    let dim = shape.iter().map(|&size| Dim { size, name: String::new() });
    TensorShapeProto { dim: dim.collect(), unknown_rank: shape.is_empty() }
}

/// The number of elements, or 0 if any size is unknown.
pub fn parameters(shape: &[i64]) -> i64 {
    if shape.is_empty() || shape.iter().any(|&size| size < 0) {
        return 0;
    }
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// Splits an input such as `^a` or `split:1` into a node's name and an output slot.
pub fn source(input: &str) -> (&str, usize) {
    let input = input.strip_prefix('^').unwrap_or(input);
    input.split_once(':').map_or((input, 0), |(name, slot)| (name, slot.parse().unwrap_or(0)))
}

/// Whether tfprof's views leave the node out: the runtime's own bookkeeping, transfers, and blank entries.
pub fn is_hidden(node: &NodeDefinition) -> bool {
    node.op.is_empty()
        && (node.only_stored || matches!(&*node.name, "" | "RecvTensor" | "_SOURCE") || node.name.contains("MEMCPY"))
}

/// The frame that an op log's entry stands for, and whether `strings` held its file and function.
pub fn resolve_frame(trace: &Trace, strings: &BTreeMap<i64, String>) -> (Frame, bool) {
    // The 2017 schema holds the strings themselves, and today's holds their ids.
    let is_inline = !trace.file.is_empty();
    let text = |id: i64, inline: &String| if is_inline { Some(inline.clone()) } else { strings.get(&id).cloned() };
    let file = text(trace.file_id, &trace.file);
    let function = text(trace.function_id, &trace.function);
    let is_whole = file.is_some() && function.is_some();
    let frame = Frame {
        file: file.unwrap_or_else(|| "?".into()),
        function: function.unwrap_or_else(|| "?".into()),
        text: text(trace.line_id, &trace.line).unwrap_or_default(),
        line: trace.lineno,
        function_line: trace.func_start_line,
    };
    (frame, is_whole)
}
