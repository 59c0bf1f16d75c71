//! A window of the timeline, with what is too small to see summed up, and the search for spans by name.

use foldhash::HashMap;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{Explorer, Member, parameters::Parameters, rows::Drawn};
use crate::{
    QueryError,
    job::{Band, coarsen},
    selection::Selection,
    words,
};

const MOST_ITEMS: usize = 30_000;
const MOST_OPEN: usize = 16;
const MOST_ROWS: usize = 200;
const MOST_MATCHES: usize = 50;
/// Of all names in one answer together. Past it they are cut shorter.
const NAME_BYTES: usize = 400_000;

#[derive(Clone, Copy)]
struct Window {
    from: i64,
    to: i64,
    grain: i64,
}

/// What one worker shows. A span is its longest member, stretched over all, and their number.
struct Shown {
    bands: Vec<Band>,
    steps: Vec<[i64; 3]>,
    calls: Vec<[i64; 4]>,
    rows: Vec<Vec<(Drawn, u32)>>,
}

impl Window {
    fn holds(self, start: i64, end: i64) -> bool {
        end >= self.from && start <= self.to
    }

    fn spans(self, row: &[Drawn]) -> Vec<(Drawn, u32)> {
        let (mut out, mut longest) = (Vec::<(Drawn, u32)>::new(), i64::MAX);
        for span in
            row[row.partition_point(|span| span.end < self.from)..].iter().take_while(|span| span.start <= self.to)
        {
            let length = span.end - span.start;
            match out
                .last_mut()
                .filter(|(sum, _)| longest.max(length) < self.grain && span.start - sum.start < 2 * self.grain)
            {
                Some((sum, count)) => {
                    let named = if length > longest { *span } else { *sum };
                    (*sum, *count, longest) =
                        (Drawn { start: sum.start, end: span.end, ..named }, *count + 1, longest.max(length));
                }
                None => {
                    out.push((*span, 1));
                    longest = length;
                }
            }
        }
        out
    }

    fn show(self, member: &Member, rows: &[super::rows::Row]) -> Shown {
        let bands = member.bands[member.bands.partition_point(|band| band.end < self.from)..].iter();
        let steps =
            member.activity.steps.iter().map(|step| [step.start_ns - member.zero_ns, step.duration_ns, step.number]);
        let calls = member.activity.caller.calls.iter().zip(&member.timings).filter_map(|(call, timing)| {
            let length = call.end_ns - call.start_ns;
            Some([call.start_ns - member.zero_ns, length, timing.meeting? as i64, (length - timing.transfer_ns).max(0)])
        });
        // The slow rank's call is the shortest of its collective, so calls are thinned by their ends and not their lengths.
        let mut calls: Vec<_> = calls.filter(|call| self.holds(call[0], call[0] + call[1])).collect();
        calls.dedup_by_key(|call| (call[0] + call[1]) / self.grain.saturating_mul(8));
        Shown {
            bands: coarsen(bands.copied().take_while(|band| band.start <= self.to), self.grain),
            steps: steps.filter(|step| step[1] / 4 >= self.grain && self.holds(step[0], step[0] + step[1])).collect(),
            calls,
            rows: rows.iter().take(MOST_ROWS).map(|row| self.spans(&row.spans)).collect(),
        }
    }
}

impl Explorer {
    fn asked_for(&self, selection: &Selection, parameters: &Parameters) -> Result<Vec<usize>, QueryError> {
        let (selected, Some(mut ids)) = (self.ids(selection), parameters.numbers("workers")?) else {
            return Ok(self.ids(selection));
        };
        ids.iter().try_for_each(|&id| self.check_id(id).map(drop))?;
        let mut seen = foldhash::HashSet::default();
        ids.retain(|id| selected.binary_search(id).is_ok() && seen.insert(*id));
        Ok(ids)
    }

    pub(super) fn timeline(&self, selection: &mut Selection, parameters: &Parameters) -> Result<Value, QueryError> {
        let instant = |key, default: i64| {
            Ok::<i64, QueryError>(parameters.number(key)?.unwrap_or(default).clamp(-1 << 58, 1 << 58))
        };
        let (from, to, width) =
            (instant("from", 0)?, instant("to", self.end_ns)?, parameters.number("width")?.unwrap_or(1200i64));
        if to <= from || width < 1 {
            return Err(QueryError::Usage("`to` must lie after `from`, and `width` above 0".into()));
        }
        let (ids, mut open) = (self.asked_for(selection, parameters)?, parameters.numbers("open")?.unwrap_or_default());
        open.retain(|id| ids.contains(id));
        if open.len() > MOST_OPEN {
            selection.caveats.push(format!("At most {MOST_OPEN} workers show their spans at once."));
            open.truncate(MOST_OPEN);
        }
        let rows = ids.par_iter().map(|&id| if open.contains(&id) { self.rows_of(id) } else { Ok(Default::default()) });
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        if rows.iter().any(|rows| rows.len() > MOST_ROWS) {
            selection
                .caveats
                .push(format!("A worker shows its first {MOST_ROWS} rows. `fleetprof export --to perfetto` has all."));
        }
        let mut window = Window { from, to, grain: ((to - from) / width).max(1) };
        let shown = loop {
            let shown: Vec<Shown> =
                ids.par_iter().zip(&rows).map(|(&id, rows)| window.show(&self.members[id], rows)).collect();
            let count = |it: &Shown| {
                it.bands.len() + it.steps.len() + it.calls.len() + it.rows.iter().map(Vec::len).sum::<usize>()
            };
            let count: usize = shown.iter().map(count).sum();
            if count <= MOST_ITEMS || window.grain >= to - from {
                break shown;
            }
            window.grain = window.grain.saturating_mul((count / MOST_ITEMS).max(2) as i64).min(to - from);
        };

        let (mut names, mut name_ids, mut hosts) = (Vec::<&str>::new(), HashMap::default(), Vec::new());
        let workers = ids.iter().zip(shown).zip(&rows).map(|((&id, shown), rows)| {
            let worker = &self.profile.workers[self.members[id].activity.worker];
            let bands = shown.bands.iter().map(|band| json!([band.start, band.end - band.start, band.kind]));
            let mut answer = json!({"id": id, "bands": bands.collect::<Value>(), "steps": shown.steps, "calls": shown.calls});
            if open.contains(&id) {
                let mut span = |&(span, count): &(Drawn, u32)| {
                    let name = worker.nodes[span.node as usize].definition.name.as_str();
                    let name = *name_ids.entry(name).or_insert_with(|| (names.push(name), names.len() - 1).1);
                    json!([span.start, span.end - span.start, name, span.kind as u8, count])
                };
                let rows = rows.iter().zip(&shown.rows).map(|(row, spans)| {
                    json!({"lane": row.lane, "depth": row.depth, "spans": spans.iter().map(&mut span).collect::<Value>()})
                });
                answer["rows"] = rows.collect();
                if !hosts.contains(&worker.host) {
                    hosts.push(worker.host);
                    answer["counters"] = self.counters.iter().filter(|it| it.host == worker.host).map(|it| it.json(from, to)).collect();
                }
            }
            answer
        });
        let workers: Value = workers.collect();
        let longest = (NAME_BYTES / names.len().max(1)).clamp(12, 500);
        let names: Vec<String> = names.iter().map(|name| words::short(name, longest)).collect();
        Ok(json!({"from_ns": from, "to_ns": to, "resolution_ns": window.grain, "names": names, "workers": workers}))
    }

    pub(super) fn search(&self, selection: &Selection, parameters: &Parameters) -> Result<Value, QueryError> {
        let (text, after) = (parameters.text("text").unwrap_or_default().to_lowercase(), parameters.number("after")?);
        let of_worker = |id: usize| {
            let (member, mut count, mut first) = (&self.members[id], 0u64, Vec::new());
            let (worker, offsets) = (member.activity.worker, self.profile.clock_offsets(member.activity.worker));
            let zero_ns = member.zero_ns.saturating_sub(self.profile.host_of(worker).clock_offset_ns);
            let nodes = self.profile.workers[worker].nodes.iter();
            let fits: Vec<bool> =
                nodes.map(|node| !text.is_empty() && node.definition.name.to_lowercase().contains(&text)).collect();
            if fits.contains(&true) {
                self.profile.scan(worker, Some(&["node", "device", "start_ns", "duration_ns"]), None, |spans| {
                    for span in spans.rows.iter().filter(|span| fits[span.node as usize] && span.start_ns > 0) {
                        let start = span.start_ns.saturating_sub(offsets[span.device as usize]).saturating_sub(zero_ns);
                        count += 1;
                        first.extend((Some(start) > after).then_some((start, id, span.duration_ns, span.node)));
                    }
                    first.sort_unstable();
                    first.truncate(MOST_MATCHES);
                })?;
            }
            Ok((count, first))
        };
        let found = self
            .asked_for(selection, parameters)?
            .into_par_iter()
            .map(of_worker)
            .collect::<Result<Vec<_>, QueryError>>()?;
        let mut first: Vec<_> = found.iter().flat_map(|it| &it.1).collect();
        first.sort_unstable();
        let matches = first.iter().take(MOST_MATCHES).map(|&&(start, id, duration, node)| {
            let name = &self.profile.workers[self.members[id].activity.worker].nodes[node as usize].definition.name;
            json!({"worker": id, "name": words::short(name, 500), "start_ns": start, "duration_ns": duration})
        });
        Ok(json!({"count": found.iter().map(|it| it.0).sum::<u64>(), "matches": matches.collect::<Value>()}))
    }
}
