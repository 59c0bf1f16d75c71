//! A diff in words, and as JSON.

use fleetprof_common::phrase;
use serde_json::{Value, json};

use super::{Change, Diff, LEAST_STEPS};
use crate::{
    table,
    words::{self, time},
};

impl Diff {
    fn verdict(&self) -> &'static str {
        match self.step.noise {
            None => "unknown",
            Some(_) if !self.step.is_real() => "unchanged",
            Some(_) if self.step.after > self.step.before => "slower",
            Some(_) => "faster",
        }
    }

    fn summary(&self) -> String {
        let step = &self.step;
        let went = format!("A step went from {} to {} ({})", time(step.before), time(step.after), step.signed());
        let mut text = match step.noise {
            None => {
                return format!("{went}, but it takes {LEAST_STEPS} steps in each profile to tell that from noise.");
            }
            Some(noise) if !step.is_real() => return format!("{went}, which is within the noise of ±{}.", time(noise)),
            Some(_) => format!("{went}, {} {}.", words::percent(step.size(), step.before), self.verdict()),
        };
        let explains = |it: &&Change| {
            it.is_real() && (it.after > it.before) == (step.after > step.before) && it.size() > 0.2 * step.size()
        };
        let largest =
            |changes: &[Change]| changes.iter().filter(explains).max_by(|a, b| a.size().total_cmp(&b.size())).cloned();
        let hosts: Vec<_> = self.hosts.iter().filter(|(host, _)| explains(&host)).collect();
        if let Some((host, parts)) = hosts.first().filter(|_| hosts.len() < self.hosts.len()) {
            let part = largest(&[0, 1, 4].map(|part| parts[part].clone()))
                .map_or(String::new(), |it| format!(", most in {}", it.name));
            text += &format!(" The own work of {} changed most, by {} a worker{part}.", host.name, host.signed());
        } else if let Some(part) = largest(&self.parts) {
            text += &format!(" The largest change is in {}, {}.", part.name, part.signed());
        }
        if let Some((op, host)) =
            self.ops.iter().find(|(op, host)| explains(&op) || host.iter().any(|it| explains(&it)))
        {
            let host = host.as_ref().filter(|host| host.size() > 1.5 * op.size());
            let by = host.map_or(op.signed(), |host| format!("{} on {}", host.signed(), host.name));
            text += &format!(" The op that changed most is {}, by {by}.", words::short(&op.name, 80));
        }
        text
    }

    pub(crate) fn json(&self) -> Value {
        let with = |change: &Change, key: &str, more: Value| {
            let mut row = change.json();
            row[key] = more;
            row
        };
        let all = |changes: &[Change]| changes.iter().map(Change::json).collect::<Value>();
        let ops = self.ops.iter().map(|(op, host)| with(op, "host", host.as_ref().map(Change::json).into()));
        let hosts = self.hosts.iter().map(|(host, parts)| with(host, "parts", all(parts)));
        json!({
            "verdict": self.verdict(), "summary": self.summary(), "step": self.step.json(), "parts": all(&self.parts),
            "ops": ops.collect::<Value>(), "hosts": hosts.collect::<Value>(),
        })
    }

    pub(crate) fn text(&self) -> String {
        let table =
            |title, rows: Vec<Vec<String>>| table::render(&[title, "BEFORE", "AFTER", "CHANGE", "NOISE", ""], rows);
        let plain = |change: &Change| change.row(change.name.clone());
        let ops = self.ops.iter().map(|(op, host)| {
            match host.as_ref().filter(|host| host.is_real() && host.size() > 1.5 * op.size()) {
                Some(host) => host.row(format!("{} on {}", words::short(&op.name, 50), host.name)),
                None => op.row(words::short(&op.name, 60)),
            }
        });
        let tables = [
            table("A WORKER'S STEP", [&self.step].into_iter().chain(&self.parts).map(plain).collect()),
            table("OWN WORK ON", self.hosts.iter().take(20).map(|host| plain(&host.0)).collect()),
            table("OP", ops.collect()),
        ];
        format!("{}\n\n{}", phrase::printable(&self.summary()), tables.join("\n"))
    }
}
