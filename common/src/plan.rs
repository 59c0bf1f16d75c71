//! What a session asks of each host's tracers.

use std::time::Duration;

use fleetprof_proto::tensorflow::{
    ProfileOptions,
    profile_options::{AdvancedConfigValue, DeviceType, advanced_config_value::Value},
};

use crate::Share;

const PREFIX: &str = "fleetprof.";
const STEPS: &str = "fleetprof.steps";
const START_STEP: &str = "fleetprof.start_step";
const JOB: &str = "fleetprof.job";
const HOSTS: &str = "fleetprof.hosts";
const WAIT_FOR_JOB: &str = "fleetprof.wait_for_job";
const STEP_TIMEOUT_MS: &str = "fleetprof.step_timeout_ms";
const SHARE: &str = "fleetprof.share";
/// Only from the aggregator to an agent.
pub const SERVICE_PORTS: &str = "fleetprof.service_ports";

/// TensorFlow's own least limit on a session.
const LEAST_DEFAULT_LIMIT_MS: u64 = 60_000;

#[derive(Debug, thiserror::Error)]
pub enum BadOption {
    #[error("{key} must be {expected}")]
    Value { key: String, expected: &'static str },
    #[error("{key} is no option: use {STEPS}, {START_STEP}, {JOB}, {HOSTS}, {WAIT_FOR_JOB} or {STEP_TIMEOUT_MS}")]
    Unknown { key: String },
}

/// A `ProfileOptions` with its defaults applied and our keys of `advanced_configuration` read.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// None traces until interrupted, or until `steps` are done.
    pub duration: Option<Duration>,
    pub steps: Option<u64>,
    pub start_step: Option<i64>,
    pub job: Option<String>,
    /// The session may begin before any worker has attached.
    pub wait_for_job: bool,
    /// A session that counts steps ends once the next step has been overdue for this long.
    pub step_timeout: Option<Duration>,
    /// Agents by name, beside those that `service_addresses` picks.
    pub hosts: Vec<String>,
    /// Set where other aggregators have the rest of the hosts.
    pub share: Option<Share>,
    pub host_level: u32,
    pub device_level: u32,
    pub python_level: u32,
    pub without_dataset_ops: bool,
    pub without_hlo: bool,
    /// The ports of those `service_addresses` that are on this host.
    pub service_ports: Vec<u16>,
}

impl Default for Plan {
    /// The tracer levels are TensorFlow's defaults.
    fn default() -> Self {
        Self {
            duration: None,
            steps: None,
            start_step: None,
            job: None,
            wait_for_job: false,
            step_timeout: None,
            hosts: Vec::new(),
            share: None,
            host_level: 2,
            device_level: 1,
            python_level: 0,
            without_dataset_ops: false,
            without_hlo: false,
            service_ports: Vec::new(),
        }
    }
}

impl Plan {
    /// Lists every fault at once.
    pub fn from_options(options: &ProfileOptions) -> Result<Self, Vec<BadOption>> {
        let mut plan = Self {
            duration: (options.duration_ms > 0).then(|| Duration::from_millis(options.duration_ms)),
            ..Self::default()
        };
        // Version 0 means that the caller has set none of these.
        if options.version > 0 {
            plan.host_level = options.host_tracer_level;
            plan.device_level = options.device_tracer_level;
            plan.python_level = options.python_tracer_level;
            plan.without_dataset_ops = !options.include_dataset_ops;
            plan.without_hlo = !options.enable_hlo_proto;
        }
        if options.device_type() == DeviceType::Cpu {
            plan.device_level = 0;
        }
        let mut faults = Vec::new();
        for (key, value) in options.advanced_configuration.iter().filter(|(key, _)| key.starts_with(PREFIX)) {
            let must_be = |expected| BadOption::Value { key: key.clone(), expected };
            match (key.as_str(), &value.value) {
                (STEPS, Some(Value::Int64Value(steps @ 1..))) => plan.steps = Some(*steps as u64),
                (START_STEP, Some(Value::Int64Value(step @ 0..))) => plan.start_step = Some(*step),
                (JOB, Some(Value::StringValue(job))) => plan.job = Some(job.clone()),
                (WAIT_FOR_JOB, Some(Value::BoolValue(waits))) => plan.wait_for_job = *waits,
                (STEP_TIMEOUT_MS, Some(Value::Int64Value(ms @ 1..))) => {
                    plan.step_timeout = Some(Duration::from_millis(*ms as u64))
                }
                (HOSTS, Some(Value::StringValue(hosts))) => {
                    plan.hosts =
                        hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).map(String::from).collect()
                }
                (SERVICE_PORTS, Some(Value::StringValue(ports))) => {
                    plan.service_ports = ports.split(',').filter_map(|port| port.parse().ok()).collect()
                }
                (SHARE, Some(Value::StringValue(json))) if Share::from_json(json).is_some() => {
                    plan.share = Share::from_json(json)
                }
                (SHARE, _) => faults.push(must_be("JSON with a number from 1 to its count")),
                (STEPS | STEP_TIMEOUT_MS, _) => faults.push(must_be("an int64_value of at least 1")),
                (START_STEP, _) => faults.push(must_be("an int64_value of at least 0")),
                (WAIT_FOR_JOB, _) => faults.push(must_be("a bool_value")),
                (JOB | HOSTS, _) => faults.push(must_be("a string_value")),
                _ => faults.push(BadOption::Unknown { key: key.clone() }),
            }
        }
        if faults.is_empty() { Ok(plan) } else { Err(faults) }
    }

    /// Whether the job's steps decide when it ends, so that nobody can tell how long it will take.
    pub fn counts_steps(&self) -> bool {
        self.steps.is_some() || self.start_step.is_some()
    }

    /// The limit on a timed session whose caller sets none.
    pub fn default_limit_ms(delay_ms: u64, duration_ms: u64) -> u64 {
        delay_ms.saturating_add(duration_ms.saturating_mul(2).max(LEAST_DEFAULT_LIMIT_MS))
    }

    pub(crate) fn duration_ms(&self) -> u64 {
        self.duration.map_or(0, |duration| duration.as_millis() as u64)
    }

    /// Makes `options` trace that job alone.
    pub fn name_job(options: &mut ProfileOptions, job: &str) {
        let value = Some(Value::StringValue(job.into()));
        options.advanced_configuration.insert(JOB.into(), AdvancedConfigValue { value });
    }

    /// Lets a session of `options` begin before any worker has attached.
    pub fn allow_waiting(options: &mut ProfileOptions) {
        let value = Some(Value::BoolValue(true));
        options.advanced_configuration.insert(WAIT_FOR_JOB.into(), AdvancedConfigValue { value });
    }

    pub fn to_options(&self) -> ProfileOptions {
        let milliseconds = |length: Duration| Value::Int64Value(length.as_millis().try_into().unwrap_or(i64::MAX));
        let ours = [
            (STEPS, self.steps.map(|steps| Value::Int64Value(steps.try_into().unwrap_or(i64::MAX)))),
            (START_STEP, self.start_step.map(Value::Int64Value)),
            (JOB, self.job.clone().map(Value::StringValue)),
            (WAIT_FOR_JOB, self.wait_for_job.then_some(Value::BoolValue(true))),
            (STEP_TIMEOUT_MS, self.step_timeout.map(milliseconds)),
            (HOSTS, (!self.hosts.is_empty()).then(|| Value::StringValue(self.hosts.join(",")))),
            (SHARE, self.share.as_ref().and_then(|share| serde_json::to_string(share).ok()).map(Value::StringValue)),
        ];
        ProfileOptions {
            version: 1,
            duration_ms: self.duration_ms(),
            host_tracer_level: self.host_level,
            device_tracer_level: self.device_level,
            python_tracer_level: self.python_level,
            include_dataset_ops: !self.without_dataset_ops,
            enable_hlo_proto: !self.without_hlo,
            advanced_configuration: (ours.into_iter().filter(|(_, value)| value.is_some()))
                .map(|(key, value)| (key.into(), AdvancedConfigValue { value }))
                .collect(),
            ..ProfileOptions::default()
        }
    }
}
