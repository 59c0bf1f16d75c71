//! One session on a fresh aggregator, measured and checked.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use prost::bytes::Bytes;
use tokio::process::Command;
use tonic::Streaming;

use crate::{
    fleet::Fleet,
    job::{Job, OPS, STEPS},
};

/// Seconds count from the moment at which the last agent sent its last record.
pub(crate) struct Figures {
    pub(crate) hosts: usize,
    pub(crate) events: u64,
    /// From then on it answers queries.
    pub(crate) merged_s: f64,
    pub(crate) diagnosed_s: f64,
    pub(crate) stored_s: f64,
    /// The aggregator's, until it is stored.
    pub(crate) cpu_s: f64,
    /// The aggregator's peaks before the diagnosis, and in all.
    pub(crate) merge_mb: f64,
    pub(crate) peak_mb: f64,
    pub(crate) journal_mb: f64,
    pub(crate) folder_mb: f64,
}

#[derive(serde::Deserialize)]
struct Diagnosis {
    verdict: String,
    steps: Vec<i64>,
}

#[derive(serde::Deserialize)]
struct Top {
    ops: Vec<Op>,
}

#[derive(serde::Deserialize)]
struct Op {
    name: String,
    count: usize,
    total_ns: i64,
}

/// Returns how many ops the answer lists, each of them exact.
async fn check_top(binary: &Path, args: &[&str], hosts: usize, totals: &BTreeMap<String, i64>) -> Result<usize> {
    let output = Command::new(binary).args(["top", "--format", "json"]).args(args).output().await?;
    ensure!(output.status.success(), "top failed: {}", String::from_utf8_lossy(&output.stderr));
    let Top { ops } = serde_json::from_slice(&output.stdout)?;
    for Op { name, count, total_ns } in &ops {
        ensure!((*count, Some(total_ns)) == (hosts * STEPS, totals.get(name)), "{name}: {count} runs, {total_ns} ns");
    }
    Ok(ops.len())
}

/// Every simulated worker stands idle before each step. The first step lacks that time, and is not compared.
async fn check_diagnosis(binary: &Path, address: &str) -> Result<()> {
    let output =
        Command::new(binary).args(["diagnose", "s", "--format", "json", "--aggregator", address]).output().await?;
    ensure!(output.status.success(), "diagnose failed: {}", String::from_utf8_lossy(&output.stderr));
    let Diagnosis { verdict, steps } = serde_json::from_slice(&output.stdout)?;
    ensure!(verdict == "bottleneck" && steps.len() == STEPS - 1, "the verdict is {verdict}, on {} steps", steps.len());
    Ok(())
}

async fn wait_until(states: &mut Streaming<SessionState>, holds: fn(&SessionState) -> bool) -> Result<SessionState> {
    loop {
        let state = states.message().await?.context("the session has no outcome")?;
        ensure!(state.phase() != Phase::Failed, "the session failed: {}", state.error);
        if holds(&state) {
            return Ok(state);
        }
    }
}

pub(crate) async fn run(binary: &Path, hosts: usize, job: &Job) -> Result<Figures> {
    let (mut fleet, totals) = (Fleet::start(binary, hosts, |rank| job.records(rank)).await?, job.totals(hosts));
    let (folder, idle_cpu_s) = (fleet.folder(), fleet.cpu_s()?);
    let mut states = fleet.open_session().await?;
    let mut state = wait_until(&mut states, |state| state.answers_queries).await?;
    let (merged, merge_mb) = (Instant::now(), fleet.peak_mb()?);
    let journal_bytes = folder.join("journal").metadata().map_or(0, |file| file.len());
    check_diagnosis(binary, &fleet.address).await?;
    let diagnosed = Instant::now();
    if state.phase() != Phase::Stored {
        state = wait_until(&mut states, |state| state.phase() == Phase::Stored).await?;
    }
    let (stored, cpu_s) = (Instant::now(), fleet.cpu_s()? - idle_cpu_s);
    let listed = check_top(binary, &["s", "--aggregator", &fleet.address], hosts, &totals).await?;
    let peak_mb = fleet.peak_mb()?;

    let events = state.hosts.iter().map(|host| host.events).sum();
    ensure!(listed > 0 && state.complete && events == (hosts * STEPS * OPS) as u64, "{events} events were stored");
    let last_record = fleet.end().await?;
    let listed = check_top(binary, &[&folder.to_string_lossy(), "--limit", "0"], hosts, &totals).await?;
    ensure!(listed == OPS, "top lists {listed} ops");
    let tables: u64 = fleetprof_store::Manifest::read(&folder)?.files.iter().map(|file| file.bytes).sum();
    Ok(Figures {
        hosts,
        events,
        merged_s: (merged - last_record).as_secs_f64(),
        diagnosed_s: (diagnosed - last_record).as_secs_f64(),
        stored_s: (stored - last_record).as_secs_f64(),
        cpu_s,
        merge_mb,
        peak_mb,
        journal_mb: journal_bytes as f64 / 1e6,
        folder_mb: (tables + folder.join("profile.pb").metadata()?.len()) as f64 / 1e6,
    })
}

/// The aggregator's peak memory in MB when its disk is full, and every agent has 16 records of 1 MiB to send.
pub(crate) async fn flood(binary: &Path, hosts: usize) -> Result<f64> {
    let record = Bytes::from(vec![0; 1 << 20]);
    let mut fleet = Fleet::start(binary, hosts, |_| vec![(record.clone(), 1); 16]).await?;
    fleet.limit_files(1 << 20)?;
    let mut states = fleet.open_session().await?;
    while states.message().await?.context("the session ended")?.error.is_empty() {}
    let mut peak_mb = 0.0;
    while fleet.peak_mb()? > peak_mb + 1.0 {
        peak_mb = fleet.peak_mb()?;
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    fleet.end().await.map(|_| peak_mb)
}
