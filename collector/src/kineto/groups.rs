//! Joins what events say of a process group with the trace's list of groups, which may come before or after them.

use fleetprof_common::Group;
use foldhash::HashMap;

use super::header::{Header, MAX_MEMBERS};
use crate::timeline::Timeline;

/// The most members that are written out, in all groups together, beyond those that the trace itself spells out.
const MAX_ADDED_MEMBERS: usize = 1 << 22;

/// Afterwards, all mentions of one group are equal, and the recorder gives them one id.
pub(super) fn add_configured(header: &Header, timeline: &mut Timeline) {
    let mut spare_members = MAX_ADDED_MEMBERS;
    let mut configured = HashMap::<&str, Option<&Group>>::default();
    for group in &header.groups {
        // Where two of a rank's groups have one name, the name does not say which an event means.
        configured.entry(&group.name).and_modify(|known| *known = None).or_insert(Some(group));
    }
    for group in timeline.groups.iter_mut().skip(1) {
        let listed = configured.get(group.name.as_str()).copied().flatten();
        if let Some(listed) = listed.filter(|listed| listed.members.len() <= spare_members && agrees(group, listed)) {
            spare_members -= listed.members.len();
            complete(group, listed);
        }
    }
    let mut last_listed = None;
    for listed in &header.groups {
        last_listed = Some(timeline.add_group(listed.clone()));
    }
    if header.group_count == Some(1) && header.groups.len() == 1 {
        timeline.only_group = last_listed.unwrap_or_default();
    }
    for group in timeline.groups.iter_mut().skip(1) {
        // PyTorch leaves out the members of a group that has every rank.
        let everyone = group.size.map(i64::from).filter(|&size| Some(size) == header.world_size);
        if let Some(size) = everyone.filter(|&size| size as usize <= spare_members.min(MAX_MEMBERS))
            && group.members.len() < size as usize
        {
            spare_members -= size as usize;
            group.members = (0..size).collect();
        }
        if group.size.is_none() && !group.members.is_empty() {
            group.size = Some(group.members.len() as u32);
        }
    }
}

/// A list that was cut short keeps its first members and its last.
fn agrees(mentioned: &Group, listed: &Group) -> bool {
    let same_size = mentioned.size.zip(listed.size).is_none_or(|(ours, theirs)| ours == theirs);
    let same_members = match (mentioned.members.split_last(), listed.members.last()) {
        (Some((last, first)), Some(listed_last)) => last == listed_last && listed.members.starts_with(first),
        _ => true,
    };
    same_size && same_members
}

fn complete(group: &mut Group, listed: &Group) {
    if listed.members.len() > group.members.len() {
        group.members.clone_from(&listed.members);
    }
    if !listed.description.is_empty() {
        group.description.clone_from(&listed.description);
    }
    group.size = group.size.or(listed.size);
}
