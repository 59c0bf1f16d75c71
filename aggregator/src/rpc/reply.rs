//! A stored session as a `ProfileResponse`. Stock clients save only its `tool_data`, so the traces go there.

use std::{fs, io, path::Path};

use fleetprof_analysis::{Export, Format, Query, QueryError, Tool};
use fleetprof_common::{WorkerId, caveat::AnswerCaveat};
use fleetprof_files::Error;
use fleetprof_proto::{
    tensorflow::{ProfileRequest, ProfileResponse, ProfileToolData},
    v1::SessionState,
};
use fleetprof_store::Profile;

use super::xspace_limit;

/// The answers in the report that every reply has.
const REPORTED_TOOLS: [Tool; 3] = [Tool::Diagnose, Tool::Hosts, Tool::Top];

#[derive(Debug, thiserror::Error)]
pub(super) enum ReplyError {
    #[error(transparent)]
    File(#[from] Error),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("cannot make a temporary file for the timeline: {0}. Check the aggregator's TMPDIR")]
    TemporaryFile(io::Error),
}

pub(super) fn profile_response(state: &SessionState, request: &ProfileRequest) -> Result<ProfileResponse, ReplyError> {
    let folder = Path::new(&state.path);
    let events = state.hosts.iter().fold(0, |sum: u64, host| sum.saturating_add(host.events));
    let mut reply = Reply {
        request,
        folder,
        profile: Profile::open(folder)?,
        response: ProfileResponse { empty_trace: events == 0, ..Default::default() },
        caveats: Vec::new(),
    };
    reply.add_xspaces()?;
    reply.add_timeline(events)?;
    reply.add_answers()?;
    reply.add_report(state)?;
    Ok(reply.response)
}

struct Reply<'a> {
    request: &'a ProfileRequest,
    folder: &'a Path,
    profile: Profile,
    response: ProfileResponse,
    /// What the reply lacks of the stored session.
    caveats: Vec<AnswerCaveat>,
}

impl Reply<'_> {
    fn asks_for(&self, tool: &str) -> bool {
        self.request.tools.iter().any(|asked| asked == tool)
    }

    fn add_file(&mut self, name: String, data: Vec<u8>) {
        self.response.tool_data.push(ProfileToolData { name, data });
    }

    /// They share `max_events` equally.
    fn add_xspaces(&mut self) -> Result<(), ReplyError> {
        let named = |worker| Some((worker, self.profile.xspace_name(worker)?.to_string()));
        let files: Vec<(WorkerId, String)> = self.profile.worker_ids().filter_map(named).collect();
        let most_events = (self.request.max_events > 0).then(|| self.request.max_events / files.len().max(1) as u64);
        for (worker, name) in files {
            let mut data = self.profile.xspace(worker)?.unwrap_or_default();
            if let Some(shortened) = most_events.and_then(|most| xspace_limit::shorten(&data, most)) {
                let caveat = AnswerCaveat::ReplyEventsCut { file: name.clone(), events: shortened.events_cut };
                data = shortened.with_warning(&caveat.to_string());
                self.caveats.push(caveat);
            }
            if self.request.emit_xspace {
                // Encoded messages, one after the other, are their merge.
                self.response.xspace.extend(data);
            } else {
                self.add_file(name, data);
            }
        }
        Ok(())
    }

    /// For the workers that no XSpace shows.
    fn add_timeline(&mut self, events: u64) -> Result<(), ReplyError> {
        let lacks_xspace = |worker| self.profile.info(worker).events > 0 && self.profile.xspace_name(worker).is_none();
        if !self.asks_for("trace_viewer") || !self.profile.worker_ids().any(lacks_xspace) {
            return Ok(());
        }
        if self.request.max_events > 0 && events > self.request.max_events {
            self.caveats.push(AnswerCaveat::ReplyLacksTimeline);
            return Ok(());
        }
        let file = tempfile::NamedTempFile::new().map_err(ReplyError::TemporaryFile)?;
        Export::parse("chrome", [])?.write(Profile::open(self.folder)?, file.path())?;
        self.add_file("trace.json".into(), fs::read(file.path()).map_err(Error::reading(file.path()))?);
        Ok(())
    }

    fn add_answers(&mut self) -> Result<(), ReplyError> {
        for tool in Tool::ALL {
            if !self.asks_for(tool.name()) {
                continue;
            }
            let options = self.request.tool_options.get(tool.name()).cloned().unwrap_or_default();
            let (format, extension) = match options.output_formats.as_str() {
                "raw" => (Format::Text, "txt"),
                "proto" if tool.formats().contains(&Format::Proto) => (Format::Proto, "pb"),
                _ => (Format::Json, "json"),
            };
            let name = format!("{}.{extension}", tool.name());
            let data = Query::new(tool, format).answer(&self.profile)?.bytes;
            if options.save_to_repo {
                let path = self.folder.join(name);
                fs::write(&path, data).map_err(Error::writing(&path))?;
            } else {
                self.add_file(name, data);
            }
        }
        Ok(())
    }

    fn add_report(&mut self, state: &SessionState) -> Result<(), ReplyError> {
        let mut report = format!("Stored on the aggregator in {}\n", state.path).into_bytes();
        for tool in REPORTED_TOOLS {
            report.push(b'\n');
            report.extend(Query::new(tool, Format::Text).answer(&self.profile)?.bytes);
        }
        for caveat in state.caveats.iter().cloned().chain(self.caveats.iter().map(ToString::to_string)) {
            report.extend(format!("caveat: {caveat}\n").into_bytes());
        }
        self.add_file("fleetprof.txt".into(), report);
        Ok(())
    }
}
