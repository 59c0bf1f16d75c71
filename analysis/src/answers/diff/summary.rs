//! The few sentences of a diff.

use fleetprof_common::phrase;

use super::{
    answer::DiffAnswer,
    change::{Change, WorkChange, by_part},
    set_aside::SetAside,
    typical::LEAST_STEPS,
    verdict::{DiffVerdict, Evidence},
};
use crate::{model::Part, short_names, words::Who};

pub(super) fn summary(diff: &DiffAnswer, evidence: Evidence) -> String {
    let mut sentences = vec![on_the_step(diff, evidence)];
    let on_unusual = diff.set_aside.as_ref().map(on_unusual_steps);
    if diff.step.significant && diff.verdict != DiffVerdict::Unknown {
        sentences.extend(on_the_cause(diff));
        sentences.extend(on_some_workers(diff).or_else(|| in_a_part(diff)));
        sentences.extend(in_an_op(diff));
        sentences.extend(on_unusual);
    } else {
        sentences.extend(on_unusual);
        sentences.extend(on_the_cause(diff));
    }
    if evidence == Evidence::FewSteps {
        sentences.push(format!(
            "A profile has under {LEAST_STEPS} typical steps, so the noise is partly assumed: capture more to be sure."
        ));
    }
    sentences.join(" ")
}

fn from_to(change: &Change) -> String {
    format!("from {} to {}", phrase::time(change.before_ns as f64), phrase::time(change.after_ns as f64))
}

fn on_the_step(diff: &DiffAnswer, evidence: Evidence) -> String {
    let step = &diff.step;
    let subject = if diff.set_aside.is_some() { "A typical step" } else { "A step" };
    let went = format!("{subject} went {} ({})", from_to(step), step.signed_time());
    let noise = phrase::time(step.noise_ns as f64);
    if evidence == Evidence::NoTypicalStep {
        format!("{went}, but one profile has only steps that save a checkpoint or compile. Capture more.")
    } else if step.significant {
        let direction = if step.change_ns > 0 { "slower" } else { "faster" };
        format!("{went}, {} {direction}.", phrase::percent(step.size_ns(), step.before_ns as f64))
    } else if diff.verdict == DiffVerdict::Unknown {
        format!("{went}, but noise of ±{noise} could explain that.")
    } else {
        format!("{went}, which is within the noise of ±{noise}.")
    }
}

fn on_unusual_steps(set_aside: &SetAside) -> String {
    let named = |steps: &[i64], side: &str| match steps {
        [] => None,
        [only] => Some(format!("step {only} {side}")),
        _ => Some(format!("steps {} {side}", phrase::ranges(steps))),
    };
    let sides = [named(&set_aside.before_steps, "before"), named(&set_aside.after_steps, "after")];
    let sides: Vec<String> = sides.into_iter().flatten().collect();
    let steps = match named(&set_aside.before_steps, "of both") {
        Some(both) if set_aside.before_steps == set_aside.after_steps => both,
        _ => sides.join(", and "),
    };
    let opening = format!("Set aside as not typical: {steps}.");
    let cost = &set_aside.per_step;
    match &set_aside.each {
        _ if cost.significant => {
            format!("{opening} What such steps add to the mean step {} {}.", grew(cost.change_ns), from_to(cost))
        }
        Some(each) if each.significant => {
            format!("{opening} The extra time of such a step {} {}.", grew(each.change_ns), from_to(each))
        }
        Some(_) => format!("{opening} Such a step takes about as much extra time as it did."),
        None => opening,
    }
}

fn grew(change_ns: i64) -> &'static str {
    if change_ns > 0 { "grew" } else { "shrank" }
}

fn on_the_cause(diff: &DiffAnswer) -> Option<String> {
    let cause = diff.causes.iter().find(|change| Some(change.cause) == diff.cause)?;
    let by = phrase::time((cause.change_ns as f64).abs());
    let when = if cause.change_ns > 0 { "Now" } else { "Before" };
    Some(format!(
        "The cause that {} is {}, by {by} in the mean step. {when}: {}",
        grew(cause.change_ns),
        cause.cause,
        cause.summary
    ))
}

fn largest_cause<'a>(changes: impl Iterator<Item = &'a Change>, step: &Change) -> Option<&'a Change> {
    changes.filter(|change| change.explains(step)).max_by_key(|change| change.importance())
}

/// None if most workers changed, since the change is the whole job's then.
fn on_some_workers(diff: &DiffAnswer) -> Option<String> {
    let explains = |work: &WorkChange| work.own_work.explains(&diff.step);
    let are_few =
        |all: Vec<&WorkChange>| 2 * all.iter().filter(|work| work.own_work.goes_with(&diff.step)).count() <= all.len();
    let (who, most) = if diff.ranks.is_empty() {
        let hosts: Vec<_> = diff.hosts.iter().filter(|host| explains(host)).collect();
        let most = *hosts.first().filter(|_| are_few(diff.hosts.iter().collect()))?;
        (Who::new(hosts.iter().map(|host| (host.own_work.name.as_str(), None))), most)
    } else {
        let ranks: Vec<_> = diff.ranks.iter().filter(|rank| explains(&rank.work)).collect();
        let most = *ranks.first().filter(|_| are_few(diff.ranks.iter().map(|rank| &rank.work).collect()))?;
        (Who::new(ranks.iter().map(|rank| (rank.host.as_str(), Some(rank.rank)))), &most.work)
    };
    let own_parts = by_part(&most.parts).filter(|(part, _)| !matches!(part, Part::Transfer | Part::Wait));
    let part = largest_cause(own_parts.map(|(_, change)| change), &diff.step);
    let part = part.map(|part| format!(", most in {}", part.name)).unwrap_or_default();
    let up_to = if who.ranks.len() > 1 || who.hosts.len() > 1 { "up to " } else { "" };
    Some(format!("The own work of {who} changed most, by {up_to}{}{part}.", most.own_work.signed_time()))
}

fn in_a_part(diff: &DiffAnswer) -> Option<String> {
    let part = largest_cause(diff.parts.iter(), &diff.step)?;
    Some(format!("The largest change is in {}, {}.", part.name, part.signed_time()))
}

fn in_an_op(diff: &DiffAnswer) -> Option<String> {
    let op = diff.ops.iter().find(|op| op.host.iter().chain([&op.mean]).any(|change| change.explains(&diff.step)))?;
    let by = match op.on_one_host() {
        Some(host) => format!("{} for the mean worker on {}", host.signed_time(), host.name),
        None => op.mean.signed_time(),
    };
    Some(format!("The op that changed most is {}, by {by}.", short_names::of(&op.mean.name)))
}
