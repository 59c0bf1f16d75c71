//! A stored session, as the gRPC services describe it.

use std::path::Path;

use fleetprof_common::{Host, caveat};
use fleetprof_proto::v1::{HostProgress, SessionState, session_state::Phase};
use fleetprof_store::Manifest;

fn host_progress(host: &Host) -> HostProgress {
    HostProgress {
        name: host.name.clone(),
        status: host.status.name().into(),
        reason: caveat::paragraph(&host.reasons()),
        events: host.events(),
    }
}

pub(crate) fn stored_state(manifest: &Manifest, folder: &Path) -> SessionState {
    let summary = &manifest.summary;
    let options = manifest.options.clone().unwrap_or_default();
    let caveats = summary.caveats_for(|_| true);
    SessionState {
        session_id: manifest.session_id.clone(),
        phase: Phase::Stored.into(),
        created_ns: options.created_ns,
        start_ns: options.start_ns,
        hosts: summary.hosts.iter().map(host_progress).collect(),
        path: folder.display().to_string(),
        error: String::new(),
        answers_queries: true,
        complete: summary.is_complete(),
        caveats: caveats.iter().chain(&manifest.profile_pb_caveats).map(ToString::to_string).collect(),
    }
}
