//! The code around a slow op or a gap: its module or named range, and its Python frames.

use fleetprof_common::{Counts, Kind, Profile, Result, node};
use fleetprof_proto::tensorflow::attr_value::Value;

use crate::words;

#[derive(Default)]
pub(super) struct Context {
    /// The innermost module, scope or range that the job named.
    pub(super) range: Option<String>,
    /// The innermost Python frames, outermost first.
    frames: Vec<String>,
}

const SHOWN_FRAMES: usize = 3;

impl Context {
    pub(super) fn sentence(&self, subject: &str) -> Option<String> {
        let range = self.range.iter().map(|range| format!("in {}", words::short(range, 120)));
        let frames = (!self.frames.is_empty()).then(|| format!("under {}", self.frames.join(" > ")));
        let places: Vec<String> = range.chain(frames).collect();
        (!places.is_empty()).then(|| format!("{} is {}.", words::short(subject, 80), places.join(", ")))
    }
}

/// What was open at one instant of the worker's clock.
pub(super) fn around(profile: &Profile, worker: usize, at: i64) -> Result<Context> {
    let mut open = Vec::new();
    profile.scan(worker, Some(&["node", "kind", "counts", "start_ns", "duration_ns"]), None, |spans| {
        let named = spans
            .rows
            .iter()
            .filter(|it| it.kind == Kind::Frame || (it.kind == Kind::Annotation && it.counts == Counts::Cpu));
        open.extend(
            named.filter(|span| (span.start_ns..span.end_ns()).contains(&at)).map(|it| (it.start_ns, it.kind, it.node)),
        );
    })?;
    open.sort_by_key(|span| span.0);
    let mut context = Context::default();
    for (_, kind, node) in open {
        let name = &profile.workers[worker].nodes[node as usize].definition.name;
        if kind == Kind::Frame && !name.starts_with("nn.Module: ") {
            context.frames.push(words::short(name.trim_start_matches('$'), 80));
        } else if name != "ProfilerStep*" {
            context.range = Some(name.clone());
        }
    }
    context.frames.drain(..context.frames.len().saturating_sub(SHOWN_FRAMES));
    Ok(context)
}

/// Where the op's longest run was called from.
pub(super) fn of_op(profile: &Profile, worker: usize, name: &str) -> Result<Context> {
    let nodes = &profile.workers[worker].nodes;
    let Some(id) = nodes.iter().position(|node| node.definition.name == name) else { return Ok(Context::default()) };
    let (columns, mut longest) = (["node", "counts", "kind", "start_ns", "self_ns", "link"], (0, 0, 0));
    profile.scan(worker, Some(&columns), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.node as usize == id) {
            longest = longest.max((
                span.self_ns,
                span.start_ns,
                if span.counts == Counts::Accelerator { span.link } else { 0 },
            ));
        }
    })?;
    let (_, mut at, link) = longest;
    if link != 0 {
        profile.scan(worker, Some(&columns), None, |spans| {
            at = spans
                .rows
                .iter()
                .find(|span| span.kind == Kind::Launch && span.link == link)
                .map_or(at, |it| it.start_ns);
        })?;
    }
    let (mut context, definition) = (around(profile, worker, at)?, &nodes[id].definition);
    if let Some(Value::S(scope)) = node::attr(definition, "op_name") {
        context.range = Some(String::from_utf8_lossy(&scope).into());
    }
    if !definition.frames.is_empty() {
        let frames = definition.frames[definition.frames.len().saturating_sub(SHOWN_FRAMES)..].iter();
        let frames = frames.filter_map(|&id| profile.frames.get(id as usize));
        context.frames = frames
            .map(|it| format!("{}:{} {}", it.file.rsplit('/').next().unwrap_or_default(), it.line, it.function))
            .collect();
    }
    Ok(context)
}
