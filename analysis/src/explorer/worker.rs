//! One worker's steps, and one step's ops beside its peers'.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{Explorer, parameters::Parameters};
use crate::{
    QueryError,
    job::{Class, Key},
    stats::mean,
};

const MOST_STEPS: usize = 400;
const MOST_OPS: usize = 100;
const SAMPLED_PEERS: usize = 32;

impl Explorer {
    /// A row's name and kind.
    fn row_of(&self, key: Key) -> Option<(&str, &'static str)> {
        Some(match key.class {
            class if class.is_op() => (&self.ops[key.op as usize], "op"),
            Class::Input => ("(waiting for input)", "input"),
            Class::Lead => ("(untraced, before the first op)", "gap"),
            Class::Gap => ("(untraced, between ops)", "gap"),
            _ => return None,
        })
    }

    pub(super) fn worker(&self, parameters: &Parameters) -> Result<Value, QueryError> {
        let id = self.check_id(parameters.number("id")?.unwrap_or(0))?;
        let (member, steps) = (&self.members[id], &self.members[id].activity.steps);
        let chosen = match parameters.number("step")? {
            Some(number) => member.step_numbered(number).ok_or(format!("{} has no step {number}", member.label)),
            None => (self.excesses(&[id])[0].iter().zip(0..).max_by_key(|(step, _)| (step.2, step.1)).map(|it| it.1))
                .ok_or(format!("{} has no timed step", member.label)),
        };
        let chosen = chosen.map_err(QueryError::NotInProfile)?;
        let others =
            member.peers.iter().filter(|&&peer| peer != id).step_by(member.peers.len().div_ceil(SAMPLED_PEERS).max(1));
        let same_step =
            |&peer: &usize| Some((&self.members[peer], self.members[peer].step_numbered(steps[chosen].number)?));
        let peers: Vec<_> = others.filter_map(same_step).collect();

        let mut rows = HashMap::<(&str, &str), (f64, f64)>::default();
        for (work, row) in steps[chosen].work.iter().filter_map(|work| Some((work, self.row_of(work.key)?))) {
            rows.entry(row).or_default().0 += work.ns;
        }
        let theirs = peers.iter().flat_map(|(peer, step)| &peer.activity.steps[*step].work);
        for (work, row) in theirs.filter_map(|work| Some((work, self.row_of(work.key)?))) {
            rows.entry(row).or_default().1 += work.ns / peers.len() as f64;
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        let order = |(own, peers): (f64, f64)| if own > peers { own - peers } else { own / 1e15 };
        rows.sort_by(|a, b| order(b.1).total_cmp(&order(a.1)).then(a.0.cmp(&b.0)));
        let ops = rows.iter().take(MOST_OPS).map(|&((name, kind), (own, theirs))| {
            json!({"name": name, "kind": kind, "ns": own as i64, "peers_ns": (!peers.is_empty()).then_some(theirs as i64)})
        });

        let first = chosen.saturating_sub(MOST_STEPS / 2).min(steps.len().saturating_sub(MOST_STEPS));
        let listed = steps.iter().zip(&member.parts).skip(first).take(MOST_STEPS).map(|(step, parts)| {
            json!({"step": step.number, "start_ns": step.start_ns - member.zero_ns, "duration_ns": step.duration_ns, "parts": parts.0})
        });
        let peer_parts =
            [0, 1, 2, 3, 4].map(|part| mean(peers.iter().map(|(peer, step)| peer.parts[*step].0[part] as f64)) as i64);
        let worker = member.activity.worker;
        let blamed = self.diagnosis.findings.iter().any(|finding| finding.workers.contains(&worker));
        let (host, rank) = (&self.profile.host_of(worker).name, self.profile.info(worker).rank);
        Ok(json!({
            "worker": {"id": id, "label": member.label, "host": host, "rank": rank, "blamed": blamed},
            "steps": listed.collect::<Value>(), "step": steps[chosen].number, "ops": ops.collect::<Value>(),
            "ops_left_out": rows.len().saturating_sub(MOST_OPS), "peer_parts": (!peers.is_empty()).then_some(peer_parts),
        }))
    }
}
