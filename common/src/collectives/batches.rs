//! Batches of sends and receives with several peers, as interleaved pipeline stages make them.
//!
//! A batch ends once its own peers have begun, while those may still wait for theirs. So one round of exchanges ends
//! in parts, at different times.

use foldhash::HashSet;

use super::placed::Placed;

/// The part that another waited for is among this many that end next.
const NEARBY_PARTS: usize = 16;

/// How many places after the first of `parts` the one lies that it waited for: the last to begin while it was under way.
fn awaited_part(parts: &[Vec<Placed>]) -> Option<usize> {
    let (part, later) = parts.split_first()?;
    let last_start = part.iter().map(|member| member.start).max()?;
    let end = part.iter().map(|member| member.end).max()?;
    let timelines: HashSet<_> = part.iter().map(|member| member.id.timeline).collect();
    let release = |(other, distance): (&Vec<Placed>, usize)| {
        let start =
            other.iter().map(|member| member.start).filter(|&start| last_start < start && start <= end).max()?;
        other.iter().all(|member| !timelines.contains(&member.id.timeline)).then_some((start, distance))
    };
    let (_, distance) = later.iter().zip(1..=NEARBY_PARTS).filter_map(release).max()?;
    Some(distance)
}

/// Joins the parts of each round. `parts` are the calls that end together, in the order of their ends.
pub(super) fn join_rounds(mut parts: Vec<Vec<Placed>>) -> Vec<Vec<Placed>> {
    for place in 0..parts.len() {
        if let Some(distance) = awaited_part(&parts[place..]) {
            let members = std::mem::take(&mut parts[place]);
            parts[place + distance].extend(members);
        }
    }
    parts.iter_mut().for_each(|members| members.sort_by_key(|member| member.id));
    parts
}
