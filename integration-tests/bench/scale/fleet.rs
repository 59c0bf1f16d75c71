//! A fresh aggregator process, with simulated agents connected to it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fleetprof_proto::{
    tensorflow::{ProfileOptions, RemoteProfilerSessionManagerOptions},
    v1::{SessionRef, SessionState, StatusRequest, sessions_client::SessionsClient},
};
use futures::{StreamExt, channel::mpsc};
use prost::bytes::Bytes;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};
use tonic::{Streaming, transport::Channel};

use crate::agent;

pub(crate) struct Fleet {
    pub(crate) address: String,
    aggregator: Child,
    pid: u32,
    client: SessionsClient<Channel>,
    agents: JoinSet<Result<()>>,
    sent: mpsc::UnboundedReceiver<Instant>,
    root: TempDir,
}

impl Fleet {
    pub(crate) async fn start(
        binary: &Path,
        hosts: usize,
        records: impl Fn(usize) -> Vec<(Bytes, u64)>,
    ) -> Result<Self> {
        let (root, mut shell) = (tempfile::tempdir()?, Command::new("sh"));
        shell.args(["-c", r#"trap "" XFSZ; exec "$0" aggregator --listen 127.0.0.1:0 --repository-root "$1""#]);
        shell.arg(binary).arg(root.path()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut aggregator = shell.kill_on_drop(true).spawn()?;
        let line = BufReader::new(aggregator.stdout.take().context("no stdout")?).lines().next_line().await?;
        let address = line.as_deref().and_then(|line| line.split(['=', ' ']).nth(2));
        let address = address.with_context(|| format!("{} did not start", binary.display()))?.to_string();

        let (mut agents, (sender, sent)) = (JoinSet::new(), mpsc::unbounded());
        let mut client = SessionsClient::connect(format!("http://{address}")).await?;
        for rank in 0..hosts {
            agents.spawn(agent::run(address.clone(), rank, records(rank), sender.clone()));
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        while client.get_status(StatusRequest {}).await?.into_inner().agents.len() < hosts {
            agents.try_join_next().transpose()?.transpose()?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(Self { address, pid: aggregator.id().context("it ended")?, aggregator, client, agents, sent, root })
    }

    /// Its id is `s`.
    pub(crate) async fn open_session(&mut self) -> Result<Streaming<SessionState>> {
        let profiler_options = Some(ProfileOptions { session_id: "s".into(), ..ProfileOptions::default() });
        let options = RemoteProfilerSessionManagerOptions { profiler_options, ..Default::default() };
        self.client
            .start_session(RemoteProfilerSessionManagerOptions { max_session_duration_ms: 300_000, ..options })
            .await?;
        Ok(self.client.watch_session(SessionRef { session_id: "s".into() }).await?.into_inner())
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.root.path().join("s")
    }

    /// Writes past this size then fail, as on a full disk.
    pub(crate) fn limit_files(&self, bytes: u64) -> Result<()> {
        let pid = Pid::from_raw(self.pid as i32).context("no pid")?;
        Ok(prlimit(Some(pid), Resource::Fsize, Rlimit { current: Some(bytes), maximum: Some(bytes) }).map(drop)?)
    }

    pub(crate) fn cpu_s(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / 100.0)
    }

    pub(crate) fn peak_mb(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let kb = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).context("no VmHWM")?;
        Ok(kb.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Returns when the last record was sent. The session's folder stays.
    pub(crate) async fn end(&mut self) -> Result<Instant> {
        self.agents.shutdown().await;
        self.aggregator.kill().await?;
        self.sent.by_ref().collect::<Vec<_>>().await.into_iter().max().context("no agent sent all its records")
    }
}
