//! A profile, or some hosts of it, as a file for another viewer.

mod chrome;
mod perfetto;
mod process;
mod timeline;

use std::{
    fs::{self, File},
    io::BufWriter,
    path::Path,
};

use chrome::ChromeWriter;
use fleetprof_common::{Caveat, WorkerId};
use fleetprof_files::Error;
use fleetprof_store::{Filter, Profile, Selection};
use fleetprof_tfprof::{Options, View};
use perfetto::PerfettoWriter;

use crate::{
    error::{QueryError, UsageFault},
    query::Query,
    tool::Tool,
};

/// Real tfprof cannot read a larger message.
const MAX_TFPROF_BYTES: u64 = i32::MAX as u64;
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Target {
    Tfprof,
    Pprof,
    Chrome,
    Perfetto,
}

#[derive(Debug)]
pub struct Export {
    target: Target,
    filter: Filter,
    options: Options,
}

impl Export {
    /// `parameters` are the filters, `step`, and for pprof `select`.
    pub fn parse<'a>(
        target: &str,
        parameters: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, QueryError> {
        let target = match target {
            "tfprof" => Target::Tfprof,
            "pprof" => Target::Pprof,
            "chrome" => Target::Chrome,
            "perfetto" => Target::Perfetto,
            _ => return Err(UsageFault::UnknownExport { name: target.into() }.into()),
        };
        // A pprof file is what the code view writes when it shows everything.
        let implied: &[_] =
            if target == Target::Pprof { &[("max_depth", "1000000"), ("output", "pprof")] } else { &[] };
        let query = Query::parse(Tool::Code.name(), implied.iter().copied().chain(parameters))?;
        Ok(Self { target, filter: query.filter, options: query.view_options })
    }

    pub fn write(&self, profile: Profile, path: &Path) -> Result<Vec<Caveat>, QueryError> {
        let create = || File::create(path).map(|file| BufWriter::with_capacity(BUFFER_BYTES, file));
        match self.target {
            Target::Tfprof => self.write_tfprof(profile, path),
            Target::Pprof => self.write_pprof(&profile, path),
            Target::Chrome => {
                let selection = self.select(&profile)?;
                let writer = create().and_then(|out| ChromeWriter::start(out, &selection));
                timeline::write(selection, self.options.step(), writer.map_err(Error::writing(path))?, path)
            }
            Target::Perfetto => {
                let selection = self.select(&profile)?;
                let writer = PerfettoWriter::new(create().map_err(Error::writing(path))?);
                timeline::write(selection, self.options.step(), writer, path)
            }
        }
    }

    fn select<'a>(&self, profile: &'a Profile) -> Result<Selection<'a>, QueryError> {
        let mut selection = Selection::new(profile, &self.filter)?;
        if self.options.step().is_some() {
            selection.check_step(self.options.step())?;
        }
        Ok(selection)
    }

    fn write_pprof(&self, profile: &Profile, path: &Path) -> Result<Vec<Caveat>, QueryError> {
        // Without stacks, name scopes are the next best thing.
        let view = if profile.frames.is_empty() { View::Scope } else { View::Code };
        let selection = Selection::new(profile, &self.filter)?;
        let answer = fleetprof_tfprof::view(view, &selection, &self.options)?;
        let (_, bytes) = answer.file()?.unwrap_or_default();
        fs::write(path, bytes).map_err(Error::writing(path))?;
        Ok(answer.caveats)
    }

    fn write_tfprof(&self, mut profile: Profile, path: &Path) -> Result<Vec<Caveat>, QueryError> {
        let selection = self.select(&profile)?;
        let kept_nodes = |worker: WorkerId| {
            profile.workers[worker].nodes.iter().map(|node| selection.includes(worker, node)).collect()
        };
        let workers = selection.workers.iter().map(|&worker| (worker, kept_nodes(worker))).collect();
        let hosts = selection.hosts.clone();
        let mut caveats = selection.caveats.clone();
        profile.narrow(&hosts, workers);
        caveats.extend(fleetprof_tfprof::write_profile_pb(&profile, path, MAX_TFPROF_BYTES, self.options.step())?);
        Ok(caveats)
    }
}
