//! The one way to ask an aggregator for a session.

use std::time::Duration;

use fleetprof_proto::tensorflow::{ProfileOptions, RemoteProfilerSessionManagerOptions};

use crate::Plan;

const DEFAULT_STEP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub struct SessionRequest {
    pub plan: Plan,
    /// If it is empty, the aggregator names the session by its time.
    pub session_id: String,
    /// Profiler servers as `HOST:PORT`, which also pick their hosts.
    pub service_addresses: Vec<String>,
    pub delay_ms: u64,
    /// The user's `max_session_duration_ms`, where 0 means no limit. Without it, a session that counts steps goes on
    /// for as long as they are coming.
    pub limit_ms: Option<u64>,
}

impl SessionRequest {
    pub fn into_options(self) -> RemoteProfilerSessionManagerOptions {
        let Self { mut plan, session_id, service_addresses, delay_ms, limit_ms } = self;
        let max_session_duration_ms = match limit_ms {
            Some(limit_ms) => limit_ms,
            None if plan.counts_steps() => {
                plan.step_timeout.get_or_insert(DEFAULT_STEP_TIMEOUT);
                0
            }
            None => Plan::default_limit_ms(delay_ms, plan.duration_ms()),
        };
        RemoteProfilerSessionManagerOptions {
            profiler_options: Some(ProfileOptions { session_id, ..plan.to_options() }),
            service_addresses,
            delay_ms,
            max_session_duration_ms,
            ..Default::default()
        }
    }
}
