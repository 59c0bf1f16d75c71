//! Timelines and pprof files, in forms that do not depend on ids or order.

use fleetprof_proto::pprof::Profile;
use prost::Message;
use serde_json::Value;

/// One sorted line for each sample: its node, its values and its stack.
pub(crate) fn samples(bytes: &[u8]) -> String {
    let profile = Profile::decode(bytes).unwrap();
    let string = |id: i64| &profile.string_table[id as usize];
    let place = |id: &u64| {
        let line = profile.location.iter().find(|location| location.id == *id).unwrap().line[0];
        let function = profile.function.iter().find(|function| function.id == line.function_id).unwrap();
        (string(function.name), string(function.filename), function.start_line, line.line)
    };
    let describe = |sample: &fleetprof_proto::pprof::Sample| {
        format!(
            "{} {:?} {:?}",
            string(sample.label[0].str),
            sample.value,
            sample.location_id.iter().map(place).collect::<Vec<_>>()
        )
    };
    let mut lines: Vec<String> = profile.sample.iter().map(describe).collect();
    lines.extend(profile.sample_type.iter().map(|kind| format!("{} {}", string(kind.r#type), string(kind.unit))));
    lines.sort();
    lines.join("\n")
}

/// Ours must have every event of theirs. It may have more runs, but only those that tfprof loses: ones that start in
/// the same microsecond as another. They also move lanes, so lanes count only where there are none.
pub(crate) fn assert_same_timeline(ours: &[u8], theirs: &[u8], with_memory: bool) {
    let [mut ours, mut theirs] = [ours, theirs].map(|json| {
        let events = serde_json::from_slice::<Value>(json).unwrap()["traceEvents"].as_array().unwrap().clone();
        events.into_iter().filter(|event| with_memory || event["ph"] != "C").collect::<Vec<_>>()
    });
    let ignored: &[&str] = if ours.len() == theirs.len() { &["id"] } else { &["id", "tid"] };
    for event in ours.iter_mut().chain(&mut theirs) {
        ignored.iter().for_each(|key| drop(event.as_object_mut().unwrap().remove(*key)));
    }
    theirs.iter().for_each(|event| assert!(ours.contains(event), "we lack {event}"));
    for added in ours.iter().filter(|event| !theirs.contains(event)) {
        assert!(
            theirs.iter().any(|kept| ["ph", "pid", "ts"].iter().all(|key| kept[key] == added[key])),
            "we add {added}"
        );
    }
}
