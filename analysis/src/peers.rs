//! What tfprof's advisor needs from the job model: which workers do the same work.

use fleetprof_common::{CollectiveKind, Field, WorkerId};
use fleetprof_store::Profile;

use crate::{error::QueryError, model::Job, tool::Tool};

/// One set for each pipeline stage. None where all workers are alike, or the profile cannot tell.
pub(crate) fn sets(profile: &Profile) -> Result<Option<Vec<Vec<WorkerId>>>, QueryError> {
    // The model reads every event, which costs more than the advice. It finds stages only by their sends.
    if !profile.is_folder() || !has_sends(profile)? {
        return Ok(None);
    }
    Ok(Some(Job::read(profile, Tool::Advise.name())?.peer_sets()))
}

fn has_sends(profile: &Profile) -> Result<bool, QueryError> {
    let mut found = false;
    for worker in profile.worker_ids() {
        profile.scan(worker, Some(&[Field::CollectiveKind]), None, |spans| {
            found |= spans.rows.iter().any(|span| span.call.kind == CollectiveKind::Send);
        })?;
        if found {
            break;
        }
    }
    Ok(found)
}
