//! A session's first page: the diagnosis, and each worker's own time in each step.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Explorer;
use crate::{
    selection::Selection,
    stats::{mean, median},
};

const MOST_CELLS: usize = 40_000;

impl Explorer {
    /// By step number: the median own time of some workers.
    fn usual_own_ns(&self, peers: &[usize]) -> BTreeMap<i64, i64> {
        let mut all = BTreeMap::<i64, Vec<f64>>::new();
        for member in peers.iter().map(|&id| &self.members[id]) {
            let steps = member.activity.steps.iter().enumerate();
            steps.for_each(|(index, step)| all.entry(step.number).or_default().push(member.own_ns(index) as f64));
        }
        all.into_iter().map(|(number, times)| (number, median(times) as i64)).collect()
    }

    /// By worker: each step's number, own time and excess over its peers'.
    pub(super) fn excesses(&self, ids: &[usize]) -> Vec<Vec<(i64, i64, i64)>> {
        let mut usual = BTreeMap::<Option<usize>, BTreeMap<i64, i64>>::new();
        let everyone: Vec<usize> = (0..self.members.len()).collect();
        let of = |&id: &usize| {
            let member = &self.members[id];
            // A heavy stage stands out only beside the other stages.
            let peers =
                if member.peers.is_empty() || self.diagnosis.blames_a_stage() { &everyone } else { &member.peers };
            let usual = usual
                .entry(peers.first().copied().filter(|_| peers.len() < everyone.len()))
                .or_insert_with(|| self.usual_own_ns(peers));
            let steps = member.activity.steps.iter().enumerate().map(|(index, step)| {
                let own = member.own_ns(index);
                (step.number, own, usual.get(&step.number).map_or(0, |usual| own - usual))
            });
            steps.collect()
        };
        ids.iter().map(of).collect()
    }

    pub(super) fn overview(&self, selection: &mut Selection) -> Value {
        let (profile, ids, mut diagnosis) = (&self.profile, self.ids(selection), self.diagnosis.clone());
        diagnosis.narrow(selection);
        let blamed: BTreeSet<usize> =
            diagnosis.findings.iter().flat_map(|finding| finding.workers.iter().copied()).collect();
        let workers = ids.iter().map(|&id| {
            let (member, worker) = (&self.members[id], self.members[id].activity.worker);
            let parts = [0, 1, 2, 3, 4].map(|part| mean(member.parts.iter().map(|parts| parts.0[part] as f64)) as i64);
            json!({
                "id": id, "label": member.label, "host": profile.host_of(worker).name, "rank": profile.info(worker).rank,
                "blamed": blamed.contains(&worker), "parts": parts,
            })
        });

        let excesses = self.excesses(&ids);
        let numbers: BTreeSet<i64> = excesses.iter().flatten().map(|step| step.0).collect();
        let numbers: Vec<i64> = numbers.into_iter().collect();
        let per_column = (numbers.len() * ids.len()).div_ceil(MOST_CELLS).max(1);
        let cells = excesses.iter().map(|steps| {
            let mut row = vec![None; numbers.len().div_ceil(per_column)];
            for &(number, own, excess) in steps {
                let cell = &mut row[numbers.partition_point(|&it| it < number) / per_column];
                *cell = Some((excess, own)).max(*cell);
            }
            row
        });
        let cells: Vec<Vec<Option<(i64, i64)>>> = cells.collect();
        let table = |value: fn((i64, i64)) -> i64| {
            cells.iter().map(|row| row.iter().map(|cell| cell.map(value)).collect::<Value>()).collect::<Value>()
        };
        let columns: Vec<[i64; 2]> =
            numbers.chunks(per_column).map(|steps| [steps[0], steps[steps.len() - 1]]).collect();

        let first_blamed = diagnosis.findings.iter().find_map(|finding| {
            ids.iter()
                .position(|&id| finding.workers.contains(&self.members[id].activity.worker))
                .map(|at| (at, finding))
        });
        let culprit = first_blamed.map(|(at, _)| ids[at]);
        let is_sound = |id: &usize| !blamed.contains(&self.members[*id].activity.worker);
        let of_role = |id: &usize| culprit.is_none_or(|culprit| self.members[culprit].peers.contains(id));
        let mut sound: Vec<usize> = ids.iter().copied().filter(is_sound).collect();
        if sound.iter().any(of_role) {
            sound.retain(of_role);
        }
        sound.sort_by_cached_key(|&id| {
            mean((0..self.members[id].parts.len()).map(|step| self.members[id].own_ns(step) as f64)) as i64
        });
        let peer = sound.get(sound.len().saturating_sub(1) / 2).copied();
        let focus = culprit.or(peer).and_then(|id| {
            let (member, steps) =
                (&self.members[id], first_blamed.map(|it| &it.1.steps).filter(|steps| !steps.is_empty()));
            let step =
                steps.and_then(|steps| member.step_numbered(steps[steps.len() / 2])).unwrap_or(member.parts.len() / 2);
            let step = member.activity.steps.get(step)?;
            let start_ns = step.start_ns - member.zero_ns;
            Some(json!({"step": step.number, "start_ns": start_ns, "end_ns": start_ns + step.duration_ns}))
        });

        let hosts =
            profile.summary.hosts.iter().map(|it| json!({"name": it.name, "status": it.status, "reason": it.reason}));
        json!({
            "diagnosis": diagnosis.json(profile), "hosts": hosts.collect::<Value>(), "workers": workers.collect::<Value>(),
            "culprit": culprit, "peer": peer, "focus": focus, "end_ns": self.end_ns, "origin_ns": self.origin_ns,
            "heat": {"columns": columns, "own_ns": table(|cell| cell.1), "excess_ns": table(|cell| cell.0)},
        })
    }
}
