//! The op table, sorted and cut on the server.

use serde_json::{Value, json};

use super::parameters::Parameters;
use crate::{QueryError, selection::Selection, top::Top};

const MOST_OPS: usize = 1000;

pub(super) fn answer(selection: &Selection, parameters: &Parameters) -> Result<Value, QueryError> {
    let sort = parameters.choice("sort", &["self_ns", "total_ns", "count", "spread_ns", "name"])?;
    let is_rising = parameters.choice("order", &["desc", "asc"])? == "asc";
    let (search, limit) = (parameters.text("search").unwrap_or_default().to_lowercase(), parameters.number("limit")?);
    let top = Top::measure(selection, 0)?;
    let mut ops: Vec<_> = top.ops.iter().filter(|op| op.0.to_lowercase().contains(&search)).collect();
    ops.sort_by_cached_key(|(name, _, all, shares)| match sort {
        "name" => (0, *name),
        "total_ns" => (all.total_ns, *name),
        "count" => (all.count as i64, *name),
        "spread_ns" => (top.spread_ns(shares).unwrap_or(-1), *name),
        _ => (all.self_ns, *name),
    });
    if !is_rising {
        ops.reverse();
    }
    let rows = ops.iter().take(limit.unwrap_or(100).min(MOST_OPS)).map(|(name, on_device, all, shares)| {
        let host = |(self_ns, host)| json!({"host": host, "self_ns": self_ns});
        json!({
            "name": name, "on": if *on_device { "device" } else { "cpu" }, "count": all.count, "total_ns": all.total_ns,
            "self_ns": all.self_ns, "spread_ns": top.spread_ns(shares),
            "most": top.per_worker(shares).max().map(host), "least": top.per_worker(shares).min().map(host),
        })
    });
    Ok(json!({"ops": rows.collect::<Value>(), "matched": ops.len(), "self_ns": top.self_ns}))
}
