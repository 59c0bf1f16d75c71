//! The web UI's answers. A session is read once, and each answer holds only what one screen shows. docs/http.md has them.

mod counters;
mod flame;
mod graph;
mod memory;
mod ops;
mod overview;
mod page;
mod parameters;
mod rows;
mod timeline;
mod worker;

use std::{path::Path, sync::Arc};

use fleetprof_common::Profile;
use parameters::Parameters;
use serde_json::Value;

use crate::{
    Query, QueryError,
    diagnosis::Diagnosis,
    job::{Activity, Band, Job, Parts, Timing},
    query::json_line,
    selection::Selection,
    words,
};

/// A worker that recorded something. Its id in the answers is its place among these.
struct Member {
    activity: Activity,
    label: String,
    /// What to take from its times for an instant of the answers.
    zero_ns: i64,
    /// By step.
    parts: Vec<Parts>,
    /// By call.
    timings: Vec<Timing>,
    bands: Vec<Band>,
    /// The sound workers of its role.
    peers: Arc<Vec<usize>>,
}

pub struct Explorer {
    profile: Profile,
    members: Vec<Member>,
    ops: Vec<String>,
    diagnosis: Diagnosis,
    /// The capture's start on the common clock, and its length.
    origin_ns: i64,
    end_ns: i64,
    counters: Vec<counters::Series>,
    rows: rows::Cache,
}

impl Member {
    /// A step less its transfer and wait.
    fn own_ns(&self, step: usize) -> i64 {
        let [compute, input, _, _, idle] = self.parts[step].0;
        compute + input + idle
    }

    fn step_numbered(&self, number: i64) -> Option<usize> {
        let steps = &self.activity.steps;
        let found = steps.binary_search_by_key(&number, |step| step.number).ok();
        found.or_else(|| steps.iter().position(|step| step.number == number))
    }
}

impl Explorer {
    pub fn open(folder: &Path) -> Result<Self, QueryError> {
        Self::new(Profile::open(folder)?)
    }

    /// Reads every event, which takes about as long as `diagnose`.
    pub fn new(profile: Profile) -> Result<Self, QueryError> {
        let job = Job::read_for_drawing(&profile)?;
        let diagnosis = Diagnosis::of(&job)?;
        let reaches = job.workers.iter().enumerate().filter_map(|(at, worker)| {
            let (first, last) = worker.reach?;
            Some((first.saturating_sub(job.offset_ns(at)), last.saturating_sub(job.offset_ns(at))))
        });
        let (origin_ns, end) = reaches.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let mut peers = vec![Arc::<Vec<usize>>::default(); job.workers.len()];
        for (role, sound) in &diagnosis.roles {
            let sound = Arc::new(sound.clone());
            role.iter().for_each(|&at| peers[at] = sound.clone());
        }
        let drawn: Vec<_> = (0..job.workers.len()).map(|at| (job.offset_ns(at), job.bands(at))).collect();
        let Job { workers, ops, timings, parts, .. } = job;
        let all = workers.into_iter().zip(drawn).zip(peers).zip(timings.into_iter().zip(parts));
        let members = all.map(|(((mut activity, (offset_ns, mut bands)), peers), (timings, parts))| {
            activity.steps.iter_mut().for_each(|step| step.bands = Vec::new());
            bands.iter_mut().for_each(|band| (band.start, band.end) = (band.start - origin_ns, band.end - origin_ns));
            let label = words::workers(&profile, &[activity.worker]);
            Member { activity, label, zero_ns: origin_ns.saturating_add(offset_ns), parts, timings, bands, peers }
        });
        Ok(Self {
            members: members.collect(),
            ops: ops.into_iter().map(String::from).collect(),
            counters: counters::read(&profile, origin_ns)?,
            end_ns: end.saturating_sub(origin_ns).max(1),
            rows: rows::Cache::default(),
            origin_ns,
            diagnosis,
            profile,
        })
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The JSON of one route under a session.
    pub fn answer(&self, route: &str, parameters: &[(String, String)]) -> Result<Vec<u8>, QueryError> {
        let parameters = Parameters(parameters);
        let mut selection = Selection::new(&self.profile, &parameters.filter())?;
        let answer: Value = match route {
            "overview" => self.overview(&mut selection),
            "worker" => self.worker(&parameters)?,
            "ops" => ops::answer(&selection, &parameters)?,
            "flame" => flame::answer(&mut selection, &parameters)?,
            "node" => graph::answer(&selection, &parameters)?,
            "memory" => self.memory(&mut selection)?,
            "timeline" => self.timeline(&mut selection, &parameters)?,
            "search" => self.search(&selection, &parameters)?,
            _ => return Err(QueryError::NotInProfile(format!("a session has no route '{route}'"))),
        };
        Ok(json_line(answer, &selection.caveats))
    }

    /// The diagnosis as one HTML page that needs nothing else. Only the query's filter counts.
    pub fn page(&self, title: &str, query: &Query) -> Result<String, QueryError> {
        let mut selection = Selection::new(&self.profile, &query.filter)?;
        let overview = self.overview(&mut selection);
        Ok(page::render(title, &overview, &selection.caveats))
    }

    /// The ids of the selected workers.
    fn ids(&self, selection: &Selection) -> Vec<usize> {
        let is_selected = |&id: &usize| selection.includes_worker(self.members[id].activity.worker);
        (0..self.members.len()).filter(is_selected).collect()
    }

    fn check_id(&self, id: usize) -> Result<usize, QueryError> {
        let count = self.members.len();
        (id < count)
            .then_some(id)
            .ok_or_else(|| QueryError::NotInProfile(format!("there is no worker {id}: this session has {count}")))
    }
}
