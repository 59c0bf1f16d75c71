//! A session's options, checked and turned into instants.

use fleetprof_common::{
    BadOption, Plan,
    names::{self, BadName},
};
use fleetprof_proto::tensorflow::{ProfileOptions, RemoteProfilerSessionManagerOptions};
use fleetprof_store::SessionOptions;

const MS: i64 = 1_000_000;
const YEAR_MS: u64 = 365 * 24 * 3600 * 1000;

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Option(#[from] BadOption),
    #[error(transparent)]
    SessionId(#[from] BadName),
    #[error("service address '{0}' is not HOST:PORT")]
    Address(String),
    #[error("{name} is {ms}, more than a year")]
    TooLong { name: &'static str, ms: u64 },
    #[error("{name} is more than a year away; it is Unix time in ns")]
    TooLate { name: &'static str },
    #[error(
        "max_session_duration_ms is {max_ms}, and must be above the delay plus the duration ({wait_ms} + \
         {duration_ms} ms), or 0 for no limit"
    )]
    LimitTooLow { max_ms: u64, wait_ms: u64, duration_ms: u64 },
    #[error("session_creation_timestamp_ns + max_session_duration_ms has passed. Leave the timestamp 0 to mean now")]
    LimitPassed,
}

/// All that is wrong with a session's options, shown one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))]
pub(super) struct Faults(Vec<Fault>);

/// Instants are Unix time by the aggregator's clock.
pub(super) struct Schedule {
    pub(super) options: ProfileOptions,
    pub(super) plan: Plan,
    pub(super) addresses: Vec<String>,
    pub(super) created_ns: i64,
    pub(super) start_ns: i64,
    pub(super) deadline_ns: Option<i64>,
    delay_ms: u64,
    max_ms: u64,
}

impl Schedule {
    pub(super) fn new(mut given: RemoteProfilerSessionManagerOptions, now_ns: i64) -> Result<Self, Faults> {
        let options = given.profiler_options.take().unwrap_or_default();
        let mut faults = Vec::new();
        let plan = Plan::from_options(&options).unwrap_or_else(|bad_options| {
            faults.extend(bad_options.into_iter().map(Fault::from));
            Plan::default()
        });
        let not_addresses = given.service_addresses.iter().filter(|address| names::host_and_port(address).is_none());
        faults.extend(not_addresses.cloned().map(Fault::Address));
        if !options.session_id.is_empty() {
            faults.extend(names::check("session id", &options.session_id).err().map(Fault::from));
        }
        let out_of_range = out_of_range(&given, &options, now_ns);
        if !out_of_range.is_empty() {
            faults.extend(out_of_range);
            return Err(Faults(faults));
        }

        let delay_ms = given.delay_ms;
        let max_ms = given.max_session_duration_ms;
        let given_or = |ns: u64, otherwise: i64| if ns == 0 { otherwise } else { ns as i64 };
        let created_ns = given_or(given.session_creation_timestamp_ns, now_ns);
        let start_ns = given_or(options.start_timestamp_ns, created_ns + delay_ms as i64 * MS);
        let deadline_ns = (max_ms > 0).then(|| created_ns + max_ms as i64 * MS);
        let wait_ms = ((start_ns - created_ns).max(0) / MS) as u64;
        if max_ms > 0 && max_ms <= wait_ms + options.duration_ms {
            faults.push(Fault::LimitTooLow { max_ms, wait_ms, duration_ms: options.duration_ms });
        } else if deadline_ns.is_some_and(|deadline| deadline <= now_ns) {
            faults.push(Fault::LimitPassed);
        }
        if !faults.is_empty() {
            return Err(Faults(faults));
        }
        let addresses = given.service_addresses;
        Ok(Self { options, plan, addresses, created_ns, start_ns: start_ns.max(now_ns), deadline_ns, delay_ms, max_ms })
    }

    pub(super) fn restrict_to(&mut self, job: String) {
        Plan::name_job(&mut self.options, &job);
        self.plan.job = Some(job);
    }

    /// When to stop tracers that no duration will stop, so that they can hand over before the deadline.
    pub(super) fn wind_up_ns(&self) -> Option<i64> {
        let deadline = self.deadline_ns.filter(|_| self.plan.duration.is_none() || self.plan.start_step.is_some())?;
        Some(deadline - ((deadline - self.start_ns) / 10).min(1000 * MS))
    }

    pub(super) fn stored(&self, ended_ns: i64, ended_by: &str) -> SessionOptions {
        SessionOptions {
            created_ns: self.created_ns,
            start_ns: self.start_ns,
            ended_ns,
            ended_by: ended_by.into(),
            delay_ms: self.delay_ms,
            duration_ms: self.options.duration_ms,
            max_session_duration_ms: self.max_ms,
            service_addresses: self.addresses.clone(),
            steps: self.plan.steps,
            start_step: self.plan.start_step,
            job: self.plan.job.clone(),
            host_tracer_level: self.plan.host_level,
            device_tracer_level: self.plan.device_level,
            python_tracer_level: self.plan.python_level,
        }
    }
}

/// The times that are too large to compute with.
fn out_of_range(given: &RemoteProfilerSessionManagerOptions, options: &ProfileOptions, now_ns: i64) -> Vec<Fault> {
    let lengths = [
        ("delay_ms", given.delay_ms),
        ("duration_ms", options.duration_ms),
        ("max_session_duration_ms", given.max_session_duration_ms),
    ];
    let instants = [
        ("session_creation_timestamp_ns", given.session_creation_timestamp_ns),
        ("start_timestamp_ns", options.start_timestamp_ns),
    ];
    let latest_ns = (now_ns + YEAR_MS as i64 * MS) as u64;
    let too_long = lengths.into_iter().filter(|(_, ms)| *ms > YEAR_MS).map(|(name, ms)| Fault::TooLong { name, ms });
    let too_late = instants.into_iter().filter(|(_, ns)| *ns > latest_ns).map(|(name, _)| Fault::TooLate { name });
    too_long.chain(too_late).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000 * MS;

    fn options(delay_ms: u64, duration_ms: u64, max_session_duration_ms: u64) -> RemoteProfilerSessionManagerOptions {
        let profiler_options = Some(ProfileOptions { duration_ms, ..Default::default() });
        RemoteProfilerSessionManagerOptions {
            profiler_options,
            delay_ms,
            max_session_duration_ms,
            ..Default::default()
        }
    }

    #[test]
    fn the_limit_is_zero_or_above_delay_plus_duration() {
        assert_eq!(
            [0, 299, 300, 301].map(|max| Schedule::new(options(100, 200, max), NOW).is_ok()),
            [true, false, false, true]
        );
    }

    #[test]
    fn instants_count_from_creation_unless_a_start_is_given() {
        let mut given = options(100, 200, 1000);
        given.session_creation_timestamp_ns = (NOW - 50 * MS) as u64;
        let schedule = Schedule::new(given.clone(), NOW).unwrap();
        assert_eq!((schedule.start_ns, schedule.deadline_ns), (NOW + 50 * MS, Some(NOW + 950 * MS)));
        given.profiler_options.as_mut().unwrap().start_timestamp_ns = (NOW + 700 * MS) as u64;
        assert_eq!(Schedule::new(given.clone(), NOW).unwrap().start_ns, NOW + 700 * MS);
        given.profiler_options.as_mut().unwrap().start_timestamp_ns = (NOW + 800 * MS) as u64;
        assert!(Schedule::new(given, NOW).is_err());
    }

    #[test]
    fn every_fault_is_listed() {
        let mut given = options(u64::MAX, 200, 0);
        given.service_addresses = vec!["no-port".into()];
        given.profiler_options.as_mut().unwrap().session_id = "../up".into();
        assert_eq!(Schedule::new(given, NOW).err().unwrap().0.len(), 3);
    }
}
