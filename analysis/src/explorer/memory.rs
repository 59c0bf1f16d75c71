//! The ops that allocate most, each worker's allocations, and the hosts' memory counters.

use fleetprof_common::Span;
use serde_json::{Value, json};

use super::{Explorer, graph::Sums};
use crate::{QueryError, selection::Selection};

const MOST_OPS: usize = 100;
const MOST_SERIES: usize = 64;

fn add([runs, requested, output, peak, in_use]: &mut [i64; 5], span: &Span) {
    *runs += 1;
    (*requested, *output) = (requested.saturating_add(span.requested_bytes), output.saturating_add(span.output_bytes));
    (*peak, *in_use) = (span.peak_bytes.max(*peak), span.allocator_bytes_in_use.max(*in_use));
}

impl Explorer {
    pub(super) fn memory(&self, selection: &mut Selection) -> Result<Value, QueryError> {
        let columns = ["requested_bytes", "output_bytes", "peak_bytes", "allocator_bytes_in_use"];
        let (sums, graph) = (Sums::read(selection, &columns, add)?, selection.graph());
        let mut nodes: Vec<_> =
            graph.nodes.iter().map(|node| ([1, 2].map(|figure| sums.total(node, figure)), node)).collect();
        nodes.retain(|(bytes, _)| *bytes != [0, 0]);
        nodes.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
        if nodes.is_empty() {
            selection.caveats.push("This profile has no allocations. Capture with --host-tracer-level 3.".into());
        }
        let ops = nodes.iter().take(MOST_OPS).map(|([requested, output], node)| {
            json!({
                "name": node.name, "count": sums.total(node, 0), "requested_bytes": requested, "output_bytes": output,
                "peak_bytes": sums.each(node, 3).max(),
            })
        });
        let workers = self.ids(selection).into_iter().map(|id| {
            let (activity, rows) = (&self.members[id].activity, &sums.0[self.members[id].activity.worker]);
            let requested = rows.iter().fold(0i64, |sum, row| sum.saturating_add(row[1])) / activity.steps.len().max(1) as i64;
            json!({"id": id, "requested_bytes": requested, "allocator_peak_bytes": rows.iter().map(|row| row[4]).max().unwrap_or(0)})
        });
        let all: Vec<_> =
            self.counters.iter().filter(|it| it.unit == "bytes" && selection.hosts.contains(&it.host)).collect();
        if all.len() > MOST_SERIES {
            selection.caveats.push(format!("Only {MOST_SERIES} of {} counters are shown. Filter by host.", all.len()));
        }
        let counters = all.iter().take(MOST_SERIES).map(|series| {
            let mut answer = series.json(0, self.end_ns);
            answer["host"] = self.profile.summary.hosts[series.host].name.clone().into();
            answer
        });
        Ok(
            json!({"ops": ops.collect::<Value>(), "workers": workers.collect::<Value>(), "counters": counters.collect::<Value>()}),
        )
    }
}
