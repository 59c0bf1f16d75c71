//! The code or scope view as a gzipped pprof profile, with one sample for each node.

use std::io::Write;

use fleetprof_common::Caveat;
use fleetprof_proto::pprof::{Function, Label, Line, Location, Profile, Sample, ValueType};
use foldhash::HashMap;
use prost::Message;

use crate::{
    metrics::{Metric, Unit},
    nodes::Nodes,
    options::Options,
    view::View,
    views::{code, row::Row},
};

pub(crate) fn render(view: View, rows: &[Row], nodes: &Nodes, options: &Options, caveats: &[Caveat]) -> Vec<u8> {
    let metric = options.pprof_metric().unwrap_or(Metric::Micros);
    let mut builder = Builder::new(metric, caveats);
    let whole_tree = (view == View::Code).then(|| code::tree(nodes, options));
    let whole_tree = whole_tree.map(|tree| (tree.children(), tree));

    // The rows from the root down to the current one, each with its location.
    let mut path: Vec<(&Row, Option<u64>)> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        path.truncate(row.depth);
        let location = match path.last() {
            None => None,
            Some((caller, _)) if view == View::Code => builder.call_location(nodes, caller, row),
            Some(_) => Some(builder.scope_location(&row.name)),
        };
        path.push((row, location));

        let mut members = row.nodes.clone();
        let is_leaf = index > 0 && rows.get(index + 1).is_none_or(|next| next.depth <= row.depth);
        // In the code view, the last row shown on a path stands for all that is below it.
        if is_leaf && let Some((children, tree)) = &whole_tree {
            let mut pending = children[row.tree_index].clone();
            while let Some(hidden) = pending.pop() {
                members.extend(&tree.rows[hidden].nodes);
                pending.extend(&children[hidden]);
            }
        }
        for node in members {
            let label = vec![Label { key: builder.string("graph node:"), str: builder.string(nodes.name(node)) }];
            let location_id = path.iter().rev().filter_map(|(_, location)| *location).collect();
            builder.profile.sample.push(Sample { location_id, value: vec![1, nodes.values[node][metric]], label });
        }
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&builder.profile.encode_to_vec()).and_then(|()| gzip.finish()).unwrap_or_default()
}

/// A profile, and the ids of what its tables hold so far.
#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<Place, u64>,
    locations: HashMap<Place, u64>,
}

/// A line of a function. Its texts are string ids.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Place {
    file: i64,
    function: i64,
    line: i64,
}

impl Builder {
    fn new(metric: Metric, caveats: &[Caveat]) -> Self {
        let mut builder = Self::default();
        // pprof wants the empty string first.
        builder.string("");
        let unit = match metric.unit() {
            Unit::Microseconds => "microseconds",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        };
        for (name, unit) in [("count", "count"), (metric.name(), unit)] {
            let value_type = ValueType { r#type: builder.string(name), unit: builder.string(unit) };
            builder.profile.sample_type.push(value_type);
        }
        builder.profile.comment = caveats.iter().map(|caveat| builder.string(&caveat.to_string())).collect();
        builder
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.string_table.push(text.into());
            self.profile.string_table.len() as i64 - 1
        })
    }

    /// `site` tells locations apart, and `start` is where the function that it is shown under begins.
    fn location(&mut self, site: Place, start: Place) -> u64 {
        let profile = &mut self.profile;
        *self.locations.entry(site).or_insert_with(|| {
            let function_id = *self.functions.entry(start).or_insert_with(|| {
                let id = profile.function.len() as u64 + 1;
                profile.function.push(Function {
                    id,
                    name: start.function,
                    filename: start.file,
                    start_line: start.line,
                });
                id
            });
            let id = profile.location.len() as u64 + 1;
            profile.location.push(Location { id, line: vec![Line { function_id, line: site.line }] });
            id
        })
    }

    fn scope_location(&mut self, name: &str) -> u64 {
        let place = Place { function: self.string(name), ..Place::default() };
        self.location(place, place)
    }

    /// As in tfprof, a location is a call: the callee's function at the caller's line. None if the caller is the root.
    fn call_location(&mut self, nodes: &Nodes, caller: &Row, callee: &Row) -> Option<u64> {
        let frames = &nodes.graph.profile().frames;
        let suffix = if callee.frame?.is_gradient { code::GRADIENT } else { "" };
        let caller = &frames[caller.frame?.id as usize];
        let callee = &frames[callee.frame?.id as usize];
        let function = format!("{}{suffix}", callee.function);
        let file_name = code::base_name(&callee.file);
        let module = file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem);
        let site =
            Place { file: self.string(&caller.file), function: self.string(&function), line: caller.line.into() };
        let start = Place {
            function: self.string(&format!("{module}:{function}")),
            file: self.string(&callee.file),
            line: callee.function_line.into(),
        };
        Some(self.location(site, start))
    }
}
