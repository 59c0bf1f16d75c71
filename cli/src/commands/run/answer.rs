//! A run's stored sessions, and the one that it prints and keeps.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use fleetprof_analysis::{Format, Tool, answers::diagnosis::Verdict};
use fleetprof_common::{
    Caveat, HostStatus,
    caveat::{self, HookCaveat, SessionEnding},
};
use fleetprof_files::Error;
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use fleetprof_store::{MANIFEST, Manifest};

use super::whole_run::FIRST_STEP;
use crate::{
    client::Client,
    commands::{fetch, query},
    output::{self, NewFolder},
};

/// Where a later session waits inside the `--out` folder until it is whole.
const STAGING: &str = ".next";

/// What a stored session is worth as the run's answer.
pub(super) struct Trace {
    state: SessionState,
    /// Those that the diagnosis compared, and their mean.
    pub(super) steps: usize,
    pub(super) step_ns: f64,
    pub(super) has_events: bool,
    pub(super) is_hang: bool,
    /// The job's own profiler kept ours from some steps.
    pub(super) was_disturbed: bool,
}

impl Trace {
    pub(super) async fn of(state: SessionState) -> anyhow::Result<Self> {
        ensure!(state.phase() == Phase::Stored, "there is no profile: {}", state.error);
        tokio::task::spawn_blocking(move || {
            let profile = fleetprof_tfprof::open(state.path.as_ref())?;
            let hosts = &profile.summary.hosts;
            let diagnosis = fleetprof_analysis::diagnose(&profile).ok();
            let is_own_profiler =
                |loss: &Caveat| matches!(loss, Caveat::Hook(HookCaveat::ProfilerBusy | HookCaveat::ProfilerTakenByJob));
            Ok(Self {
                steps: diagnosis.as_ref().map_or(0, |diagnosis| diagnosis.steps.len()),
                step_ns: diagnosis.as_ref().map_or(0.0, |diagnosis| diagnosis.step_ns as f64),
                has_events: hosts.iter().any(|host| host.events() > 0),
                is_hang: diagnosis.is_some_and(|diagnosis| diagnosis.verdict == Verdict::Hang),
                was_disturbed: hosts.iter().any(|host| host.all_losses().iter().any(is_own_profiler)),
                state,
            })
        })
        .await?
    }

    /// For a hang that turned out to be a pause. The session is in the run's own repository, so it can be corrected.
    pub(super) async fn after_job_went_on(self) -> anyhow::Result<Self> {
        let folder = Path::new(&self.state.path);
        let mut manifest = Manifest::read(folder)?;
        manifest.summary.note_that_job_went_on();
        if let Some(options) = manifest.options.as_mut().filter(|it| it.ended_by == SessionEnding::Hang.name()) {
            options.ended_by = SessionEnding::StepTimeout.name().into();
        }
        manifest.write(folder)?;
        let caveats = caveat::sentences(&manifest.summary.caveats_for(|_| true));
        Self::of(SessionState { caveats, ..self.state }).await
    }
}

struct Out {
    path: PathBuf,
    /// None once it holds a session.
    empty: Option<NewFolder>,
}

pub(super) struct Answers {
    out: Option<Out>,
}

impl Answers {
    pub(super) fn new(out: Option<&Path>) -> anyhow::Result<Self> {
        let create = |path: &Path| anyhow::Ok(Out { path: path.into(), empty: Some(NewFolder::create(path)?) });
        Ok(Self { out: out.map(create).transpose()? })
    }

    /// Prints it, and keeps it in place of any earlier one.
    pub(super) async fn give(&mut self, client: &Client, trace: &Trace) -> anyhow::Result<()> {
        let state = &trace.state;
        if !trace.has_events && !trace.is_hang {
            let troubled = state.hosts.iter().filter(|host| host.status != HostStatus::Idle.name());
            bail!("{} {}", no_step(), troubled.map(|host| host.reason.as_str()).collect::<String>());
        }
        let mut caveats = state.caveats.clone();
        for tool in [Tool::Hosts, Tool::Top, Tool::Diagnose] {
            let answer = query::ask_in(client, &state.session_id, tool, Format::Text).await?;
            output::print([&b"\n"[..], &answer.bytes].concat())?;
            caveats.extend(caveat::sentences(&answer.caveats));
        }
        let mut told = BTreeSet::new();
        output::caveats(caveats.iter().filter(|caveat| told.insert(*caveat)));
        if let Some(out) = &mut self.out {
            out.keep(client, &state.session_id).await?;
            output::tell("stored", &out.path.display().to_string());
        }
        Ok(())
    }
}

pub(super) fn no_step() -> String {
    format!(
        "no step was traced. The job must run more than {FIRST_STEP} steps of PyTorch, TensorFlow or JAX, in a Python \
         started without -I, -E or -S. If it does, call fleetprof.step() at the top of its loop."
    )
}

impl Out {
    async fn keep(&mut self, client: &Client, session_id: &str) -> anyhow::Result<()> {
        if self.empty.is_some() {
            fetch::copy(client, session_id, &self.path).await?;
            self.empty.take().into_iter().for_each(NewFolder::keep);
            return Ok(());
        }
        let staging = self.path.join(STAGING);
        let _removed_at_the_end = NewFolder::create(&staging)?;
        fetch::copy(client, session_id, &staging).await?;
        let earlier = Manifest::read(&self.path)?;
        Ok(replace(&self.path, &earlier, &staging).map_err(Error::writing(&self.path))?)
    }
}

/// Moves the session in `staging` up into `folder`. Files there that are no part of the `earlier` one stay.
fn replace(folder: &Path, earlier: &Manifest, staging: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(MANIFEST))?;
    let tables = earlier.files.iter().filter_map(|file| Path::new(&file.path).iter().next());
    for table in tables.collect::<BTreeSet<_>>() {
        fs::remove_file(folder.join(table)).or_else(|_| fs::remove_dir_all(folder.join(table)))?;
    }
    for entry in fs::read_dir(staging)? {
        let name = entry?.file_name();
        if name != MANIFEST {
            fs::rename(staging.join(&name), folder.join(&name))?;
        }
    }
    fs::rename(staging.join(MANIFEST), folder.join(MANIFEST))
}
