//! One capture over several aggregators, each with its share of the hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail};
use fleetprof_aggregator::check_jobs;
use fleetprof_analysis::answers::status::Session;
use fleetprof_common::{Plan, Share, names, now_ns, phrase};
use fleetprof_proto::v1::{AgentStatus, ClockRequest, SessionRef, SessionState, StatusRequest};
use futures::future::{join_all, try_join_all};
use serde::Serialize;

use super::{
    follow::follow,
    request::{can_give_steps, request_of, warn_of_empty_hosts},
};
use crate::{
    args::{CaptureArgs, ListFormat, Remote, StopArgs},
    client::Client,
    output::{self, Outcome},
    settings::Settings,
};

const PINGS: usize = 8;
/// Lets the order reach every aggregator, and their hosts, before the instant has come.
const HEAD_START: Duration = Duration::from_millis(250);

/// None unless several aggregators are named, as `A,B`.
pub(super) async fn connect(remote: &Remote, settings: &Settings) -> anyhow::Result<Option<Vec<Client>>> {
    let named = remote.aggregator.as_ref().or(settings.agent.aggregator.as_ref());
    let Some(addresses) = named.filter(|addresses| addresses.contains(',')) else { return Ok(None) };
    let connect = async |address: &str| {
        let mut one = remote.clone();
        one.aggregator = Some(address.trim().into());
        Client::from_args(&one, settings).await
    };
    try_join_all(addresses.split(',').map(connect)).await.map(Some)
}

struct Part {
    client: Client,
    /// The connected ones.
    agents: Vec<AgentStatus>,
    /// The aggregator's clock less ours.
    offset_ns: i64,
    error_ns: i64,
    hosts: Vec<String>,
    addresses: Vec<String>,
}

impl Part {
    async fn survey(client: Client) -> anyhow::Result<Self> {
        let explain = |status| anyhow!("aggregator {}: {}", client.address, client.explain(status));
        let mut agents = client.sessions().get_status(StatusRequest {}).await.map_err(explain)?.into_inner().agents;
        agents.retain(|agent| agent.connected);
        let mut error_ns = i64::MAX;
        let mut offset_ns = 0;
        for _ in 0..PINGS {
            let sent = Instant::now();
            let sent_ns = now_ns();
            let read_ns = client.sessions().read_clock(ClockRequest {}).await.map_err(explain)?.into_inner().now_ns;
            let half_ns = sent.elapsed().as_nanos() as i64 / 2;
            // The quickest round trip bounds the offset best.
            if half_ns < error_ns {
                error_ns = half_ns;
                offset_ns = read_ns.saturating_sub(sent_ns + half_ns);
            }
        }
        Ok(Self { client, agents, offset_ns, error_ns, hosts: Vec::new(), addresses: Vec::new() })
    }

    /// Those of the hosts that it is asked for.
    fn chosen_agents(&self) -> impl Iterator<Item = &AgentStatus> {
        let is_named = |agent: &&AgentStatus| {
            self.hosts.is_empty() || self.hosts.iter().any(|host| names::same_host(host, &agent.host))
        };
        self.agents.iter().filter(is_named)
    }

    fn jobs(&self) -> impl Iterator<Item = &str> {
        let workers = self.chosen_agents().flat_map(|agent| &agent.state).flat_map(|state| &state.workers);
        workers.map(|worker| worker.job()).filter(|job| !job.is_empty())
    }
}

/// Gives each named host to its own aggregator, and drops the aggregators that have no part in the capture.
fn share_out(parts: &mut Vec<Part>, args: &CaptureArgs) -> anyhow::Result<()> {
    let mut homes = BTreeMap::new();
    for (place, part) in parts.iter().enumerate() {
        for agent in &part.agents {
            if let Some(other) = homes.insert(agent.host.clone(), place) {
                bail!(
                    "both {} and {} have a host named {}. Name each aggregator once, and each host differently",
                    parts[other].client.address,
                    part.client.address,
                    agent.host
                );
            }
        }
    }
    let home = |name: &str| {
        let alike = || homes.iter().find(|(host, _)| names::same_host(host, name)).map(|(_, place)| place);
        homes.get(name).or_else(alike).copied()
    };
    let address_home = |address: &String| home(names::host_and_port(address)?.0);
    // One that takes part anyway reports the hosts that nobody knows, and dials the servers that have no agent.
    let known = args.hosts.iter().map(|host| home(host)).chain(args.service_address.iter().map(address_home));
    let fallback = known.flatten().min().unwrap_or(0);
    args.hosts.iter().for_each(|host| parts[home(host).unwrap_or(fallback)].hosts.push(host.clone()));
    args.service_address.iter().for_each(|it| parts[address_home(it).unwrap_or(fallback)].addresses.push(it.clone()));
    if !args.hosts.is_empty() || !args.service_address.is_empty() {
        parts.retain(|part| !part.hosts.is_empty() || !part.addresses.is_empty());
    }
    let jobs: BTreeSet<&str> = parts.iter().flat_map(Part::jobs).collect();
    check_jobs(&Plan { job: args.job.clone(), wait_for_job: args.wait, ..Plan::default() }, &jobs)?;
    let names_hosts = !args.hosts.is_empty() || !args.service_address.is_empty();
    if let Some(job) = args.job.as_ref().filter(|_| !args.wait && !names_hosts) {
        parts.retain(|part| part.jobs().any(|own| names::picks_job(job, own)));
    }
    // No single aggregator can refuse for lack of workers, since another may have them.
    let mut agents = parts.iter().flat_map(Part::chosen_agents).peekable();
    let needs_worker = args.levels.plan().host_level > 0 && args.service_address.is_empty() && !args.wait;
    if needs_worker && agents.peek().is_some() && !agents.any(can_give_steps) {
        bail!("no worker is attached to any of these aggregators. Start the job with `fleetprof run`, or add --wait");
    }
    Ok(())
}

/// Starts all, or stops those that did start.
async fn start(parts: &[Part], args: &CaptureArgs, id: &str) -> anyhow::Result<Vec<SessionState>> {
    let first = &parts[0];
    let slowest_ns = parts.iter().map(|part| part.error_ns).max().unwrap_or(0);
    let created_ns = now_ns() + first.offset_ns + HEAD_START.as_nanos() as i64 + 2 * slowest_ns;
    let start = async |(part, number): (&Part, u32)| {
        let clock_error_ns = if number == 1 { 0 } else { part.error_ns + first.error_ns };
        // As with hosts, an offset that is smaller than its error is taken as 0.
        let clock_offset_ns =
            Some(part.offset_ns - first.offset_ns).filter(|ns| ns.abs() > clock_error_ns).unwrap_or(0);
        let count = parts.len() as u32;
        let share = Share { capture: format!("{id}/{created_ns}"), number, count, clock_offset_ns, clock_error_ns };
        let mut request = request_of(args);
        request.session_id = id.into();
        request.service_addresses.clone_from(&part.addresses);
        request.plan.hosts.clone_from(&part.hosts);
        request.plan.share = (count > 1).then_some(share);
        let mut options = request.into_options();
        options.session_creation_timestamp_ns = (created_ns + clock_offset_ns) as u64;
        part.client.start_session(options).await
    };
    let started = join_all(parts.iter().zip(1..).map(start)).await;
    if started.iter().any(Result::is_err) {
        for (part, result) in parts.iter().zip(&started) {
            let stopped = match result {
                Ok(_) => part.client.sessions().stop_session(SessionRef { session_id: id.into() }).await.is_ok(),
                Err(_) => false,
            };
            let what = match result {
                Ok(_) if stopped => format!("began session {id}, which is now stopped"),
                Ok(_) => format!("began session {id}, and did not take the order to stop it"),
                Err(_) => "refused its share".into(),
            };
            output::tell("note", &format!("aggregator {} {what}", part.client.address));
        }
    }
    started.into_iter().collect()
}

pub(super) async fn capture(clients: Vec<Client>, args: &CaptureArgs) -> anyhow::Result<Outcome> {
    let mut parts = try_join_all(clients.into_iter().map(Part::survey)).await?;
    share_out(&mut parts, args)?;
    let stamp = || jiff::Timestamp::now().strftime("%Y_%m_%d_%H_%M_%S_%3f").to_string();
    let id = args.session_id.clone().filter(|id| !id.is_empty()).unwrap_or_else(stamp);
    let sessions = start(&parts, args, &id).await?;
    for (part, session) in parts.iter().zip(&sessions).filter(|(part, _)| part.addresses.is_empty()) {
        warn_of_empty_hosts(&part.client, session).await;
    }
    let clients: Vec<Client> = parts.into_iter().map(|part| part.client).collect();
    match (args.detach, args.list.format) {
        (true, ListFormat::Json) => print_json(&id, clients.iter().zip(&sessions)).map(|()| Outcome::Whole),
        (true, ListFormat::Text) => output::print(id + "\n").map(|()| Outcome::Whole),
        (false, format) => finish(&clients, &id, format).await,
    }
}

/// An aggregator that had no share of the session does not know it.
pub(super) async fn stop(clients: Vec<Client>, args: &StopArgs) -> anyhow::Result<Outcome> {
    let stop = async |client: Client| {
        let stopped = client.sessions().stop_session(SessionRef { session_id: args.session_id.clone() }).await;
        (stopped, client)
    };
    let mut stopping = Vec::new();
    for (stopped, client) in join_all(clients.into_iter().map(stop)).await {
        match stopped {
            Err(status) if status.code() == tonic::Code::NotFound => {}
            Err(status) => return Err(client.explain(status)),
            Ok(_) => stopping.push(client),
        }
    }
    if stopping.is_empty() {
        bail!("none of these aggregators has a session '{}'. `fleetprof sessions` lists them", args.session_id);
    }
    finish(&stopping, &args.session_id, args.list.format).await.map(|_| Outcome::Whole)
}

#[derive(Serialize)]
struct Report<'a> {
    session_id: &'a str,
    shares: Vec<ShareReport<'a>>,
    /// Every answer has this key. Here each share has its own.
    caveats: [&'a str; 0],
}

#[derive(Serialize)]
struct ShareReport<'a> {
    #[serde(flatten)]
    session: Session,
    aggregator: &'a str,
}

fn print_json<'a>(id: &str, shares: impl Iterator<Item = (&'a Client, &'a SessionState)>) -> anyhow::Result<()> {
    let shares = shares.map(|(client, state)| ShareReport { session: state.into(), aggregator: &client.address });
    output::print_json(&Report { session_id: id, shares: shares.collect(), caveats: [] })
}

/// Prints each folder. A lost aggregator costs only its own share.
async fn finish(clients: &[Client], id: &str, format: ListFormat) -> anyhow::Result<Outcome> {
    let mut stored = Vec::new();
    for (client, result) in clients.iter().zip(join_all(clients.iter().map(|client| follow(client, id))).await) {
        match result {
            Ok(session) => stored.push((client, session)),
            Err(error) => output::tell("error", &format!("aggregator {}: {error}", client.address)),
        }
    }
    if stored.is_empty() {
        bail!("no share of session {id} is stored");
    }
    if format == ListFormat::Json {
        print_json(id, stored.iter().map(|(client, session)| (*client, session)))?;
    } else {
        for (client, session) in &stored {
            output::caveats(&session.caveats);
            let hosts = phrase::count(session.hosts.len(), "host");
            output::tell("stored", &format!("aggregator {} has {hosts} of session {id}", client.address));
            output::print_path(session.path.as_ref())?;
        }
    }
    let is_whole = stored.len() == clients.len() && stored.iter().all(|(_, session)| session.complete);
    Ok(if is_whole { Outcome::Whole } else { Outcome::Partial })
}
