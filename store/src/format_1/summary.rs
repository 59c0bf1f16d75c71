//! Format 1's hosts and caveats, as its manifest and its `profile.pb` hold them.

use fleetprof_common::{
    Caveat, HostStatus, Summary,
    caveat::{self, MergeCaveat, TraceCaveat},
};
use fleetprof_vocabulary::{
    format_1::{NO_MARKERS, RENUMBERED},
    placement,
};
use serde_json::Value;

pub fn summary_from_format_1(mut json: Value) -> serde_json::Result<Summary> {
    upgrade_caveats(&mut json)?;
    let mut summary = serde_json::from_value(json)?;
    upgrade_reasons(&mut summary);
    Ok(summary)
}

/// Puts every sentence of a summary or a manifest in the form that today's types are read from.
pub(crate) fn upgrade_caveats(json: &mut Value) -> serde_json::Result<()> {
    replace(json, "caveats", "caveats")?;
    replace(json, "profile_pb_caveat", "profile_pb_caveats")?;
    for host in items(json, "hosts") {
        replace(host, "losses", "losses")?;
        replace(host, "reason", "idle_reasons")?;
        for worker in items(host, "workers") {
            replace(worker, "losses", "losses")?;
            replace(worker, "caveats", "caveats")?;
        }
    }
    Ok(())
}

/// A partial or failed host's `reason` only joined its losses, which now are joined when they are shown. The one loss
/// that it alone held is that of a worker with no step.
pub(crate) fn upgrade_reasons(summary: &mut Summary) {
    for host in summary.hosts.iter_mut().filter(|host| matches!(host.status, HostStatus::Partial | HostStatus::Failed))
    {
        let reasons = std::mem::take(&mut host.idle_reasons);
        if host.events() > 0 {
            let idle_workers = host.workers.iter().filter(|worker| worker.events == 0 && !worker.is_lossy());
            for worker in idle_workers.filter(|worker| !placement::only_serves(&worker.task)) {
                host.losses.push(MergeCaveat::RecordedNoStep { worker: worker.name.clone() }.into());
            }
        }
        if host.all_losses().is_empty() {
            host.losses = reasons;
        }
    }
}

fn items<'a>(json: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    json.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The old key holds null, a sentence or a list of them.
fn replace(json: &mut Value, old_key: &str, new_key: &str) -> serde_json::Result<()> {
    let Some(object) = json.as_object_mut() else { return Ok(()) };
    let sentences: Vec<String> = match object.remove(old_key).unwrap_or_default() {
        Value::Null => Vec::new(),
        Value::String(sentence) => vec![sentence],
        list => serde_json::from_value(list)?,
    };
    let caveats: Vec<Caveat> = sentences.into_iter().filter(|sentence| !sentence.is_empty()).map(caveat_of).collect();
    object.insert(new_key.into(), caveat::stored::serialize(&caveats, serde_json::value::Serializer)?);
    Ok(())
}

/// A sentence becomes a typed caveat only where later code acts on its meaning.
fn caveat_of(sentence: String) -> Caveat {
    if sentence.starts_with(RENUMBERED) {
        return MergeCaveat::StepsRenumbered.into();
    }
    let Some(rest) = sentence.strip_prefix(NO_MARKERS) else { return Caveat::Quoted(sentence) };
    match rest.strip_prefix(", so steps were inferred from ").and_then(|rest| rest.rsplit_once(". To be sure")) {
        Some((from, _)) => TraceCaveat::StepsInferred { from: from.into() }.into(),
        None => TraceCaveat::TakenAsOneStep.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sentences_keep_their_words_and_those_that_logic_needs_get_their_types() {
        let fix = "To be sure of them, mark steps with fleetprof.step() or the framework's own markers.";
        let inferred = format!("The trace has no step markers, so steps were inferred from each end of a.b. {fix}");
        let one_step =
            format!("The trace has no step markers and nothing repeats, so it was inferred to be one step. {fix}");
        let summary = summary_from_format_1(json!({
            "caveats": ["The workers counted their steps differently, so steps were matched by time."],
            "hosts": [
                {"name": "a", "status": "complete", "reason": "", "workers": [{"events": 1, "caveats": [inferred, one_step]}]},
                {"name": "b", "status": "idle", "reason": "No step ran."},
                {"name": "c", "status": "partial", "reason": "It rained. Worker w recorded no step.", "workers": [
                    {"name": "v", "events": 1, "losses": ["It rained."]}, {"name": "w"}, {"name": "x", "task": "ps-0"},
                ]},
                {"name": "d", "status": "failed", "reason": "It snowed."},
            ],
        }))
        .unwrap();
        assert_eq!(summary.caveats, [MergeCaveat::StepsRenumbered.into()]);
        assert_eq!(
            summary.hosts[0].workers[0].caveats,
            [TraceCaveat::StepsInferred { from: "each end of a.b".into() }.into(), TraceCaveat::TakenAsOneStep.into()]
        );
        let reasons: Vec<String> = summary.hosts.iter().map(|host| caveat::paragraph(&host.reasons())).collect();
        assert_eq!(reasons, ["", "No step ran.", "Worker w recorded no step. It rained.", "It snowed."]);
    }

    #[test]
    fn json_of_another_shape_is_an_error() {
        for json in [json!(7), json!({"hosts": [7]}), json!({"caveats": [7]}), json!({"hosts": [{"workers": 7}]})] {
            assert!(summary_from_format_1(json).is_err());
        }
    }
}
