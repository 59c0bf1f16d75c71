//! A view as JSON, with the field names of tfprof's result message.

use serde_json::{Map, Value};

use super::{Nodes, Row, View, metrics::Metric};

fn fields(row: &Row, nodes: &Nodes, multi: bool) -> Map<String, Value> {
    let mut fields = Map::new();
    fields.insert("name".into(), row.name.as_ref().into());
    for (metric, _, field) in Metric::NAMED {
        fields.insert(field.into(), row.own[metric].into());
        fields.insert(format!("total_{field}"), row.total[metric].into());
    }
    fields.insert("run_count".into(), row.own[Metric::Runs].into());
    fields.insert("total_run_count".into(), row.total[Metric::Runs].into());
    fields.insert("total_definition_count".into(), row.total[Metric::Definitions].into());
    let members = row.nodes.iter().copied();
    if multi {
        fields.insert(
            "graph_nodes".into(),
            members.map(|node| self::fields(&Row::listed(nodes, node), nodes, false)).collect(),
        );
    } else {
        fields.insert("devices".into(), members.clone().flat_map(|node| nodes.devices(node)).collect());
        let shapes = members.flat_map(|node| nodes.input_shapes(node));
        fields.insert("input_shapes".into(), shapes.map(|shape| (!shape.is_empty()).then_some(shape)).collect());
    }
    if let Some(tensor) = row.tensor.as_ref().map(|tensor| &tensor.values) {
        let (reals, integers, strings) = (&tensor.value_double, &tensor.value_int64, &tensor.value_str);
        let values = serde_json::json!({"dtype": tensor.dtype().as_str_name(), "value_double": reals, "value_int64": integers, "value_str": strings});
        fields.insert("tensor_value".into(), values);
    }
    fields
}

/// The op view's rows are all children of the root. As a chain they would pass most parsers' nesting limit.
pub(super) fn render(view: View, rows: &[Row], nodes: &Nodes, caveats: &[String]) -> Vec<u8> {
    let (mut out, mut open) = (String::new(), 0);
    for row in rows {
        let depth = if view == View::Op { row.depth.min(1) } else { row.depth };
        if open > depth {
            out += &"]}".repeat(open - depth);
            out.push(',');
        }
        out += &Value::from(fields(row, nodes, view.is_multi())).to_string();
        out.pop();
        out += r#","children":["#;
        open = depth + 1;
    }
    out += &"]}".repeat(open - 1);
    out += &format!("],\"caveats\":{}}}\n", Value::from(caveats));
    out.into_bytes()
}
