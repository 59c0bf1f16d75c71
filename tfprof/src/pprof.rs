//! The code or scope view as a gzipped pprof profile, with one sample for each node.

use std::io::Write;

use fleetprof_proto::pprof::{Function, Label, Line, Location, Profile, Sample, ValueType};
use foldhash::HashMap;
use prost::Message;

use super::{Nodes, Options, Row, View, code, metrics::Metric};

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<(i64, i64, i64), u64>,
    locations: HashMap<(i64, i64, i64), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.string_table.push(text.into());
            self.profile.string_table.len() as i64 - 1
        })
    }

    /// `key` tells locations apart.
    fn location(&mut self, key: (i64, i64, i64), name: &str, file: &str, start_line: i64) -> u64 {
        let (name, filename, profile) = (self.string(name), self.string(file), &mut self.profile);
        *self.locations.entry(key).or_insert_with(|| {
            let function_id = *self.functions.entry((name, filename, start_line)).or_insert_with(|| {
                profile.function.push(Function { id: profile.function.len() as u64 + 1, name, filename, start_line });
                profile.function.len() as u64
            });
            profile.location.push(Location {
                id: profile.location.len() as u64 + 1,
                line: vec![Line { function_id, line: key.2 }],
            });
            profile.location.len() as u64
        })
    }

    /// As in tfprof, a location is a call: the callee's function at the caller's line.
    fn call(&mut self, nodes: &Nodes, caller: &Row, callee: &Row) -> Option<u64> {
        let (frames, (callee, gradient)) = (&nodes.graph.profile().frames, callee.frame?);
        let (caller, callee) = (&frames[caller.frame?.0 as usize], &frames[callee as usize]);
        let function = [callee.function.as_str(), if gradient { code::GRADIENT } else { "" }].concat();
        let base = code::base_name(&callee.file);
        let name = format!("{}:{function}", base.rsplit_once('.').map_or(base, |(stem, _)| stem));
        let key = (self.string(&caller.file), self.string(&function), caller.line.into());
        Some(self.location(key, &name, &callee.file, callee.function_line.into()))
    }
}

pub(super) fn render(view: View, rows: &[Row], nodes: &Nodes, options: &Options, caveats: &[String]) -> Vec<u8> {
    let (mut builder, metric) = (Builder::default(), options.only_metric().unwrap_or(Metric::Micros));
    builder.string("");
    for (kind, unit) in [("count", "count"), (metric.option_name(), metric.unit())] {
        let value_type = ValueType { r#type: builder.string(kind), unit: builder.string(unit) };
        builder.profile.sample_type.push(value_type);
    }
    builder.profile.comment = caveats.iter().map(|caveat| builder.string(caveat)).collect();

    let whole = (view == View::Code).then(|| code::tree(nodes, options));
    let below = whole.as_ref().map(|tree| tree.children());
    let mut path: Vec<(&Row, Option<u64>)> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        path.truncate(row.depth);
        let location = match path.last() {
            None => None,
            Some((caller, _)) if view == View::Code => builder.call(nodes, caller, row),
            Some(_) => {
                let key = (builder.string(&row.name), 0, 0);
                Some(builder.location(key, &row.name, "", 0))
            }
        };
        path.push((row, location));
        // In the code view, the last row shown on a path stands for all that is below it.
        let (mut members, is_last) =
            (row.nodes.clone(), rows.get(index + 1).is_none_or(|next| next.depth <= row.depth));
        if let (Some(whole), Some(below), true) = (&whole, &below, is_last && index > 0) {
            let mut pending = below[row.place].clone();
            while let Some(place) = pending.pop() {
                members.extend(&whole.rows[place].nodes);
                pending.extend(&below[place]);
            }
        }
        for node in members {
            let label = vec![Label { key: builder.string("graph node:"), str: builder.string(nodes.name(node)) }];
            let location_id = path.iter().rev().filter_map(|step| step.1).collect();
            builder.profile.sample.push(Sample { location_id, value: vec![1, nodes.values[node][metric]], label });
        }
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&builder.profile.encode_to_vec()).and_then(|()| gzip.finish()).unwrap_or_default()
}
