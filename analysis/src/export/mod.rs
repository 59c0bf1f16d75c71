//! A profile, or some hosts of it, as a file for another viewer.

mod timeline;

use std::{
    fs,
    io::{BufWriter, Write},
    path::Path,
};

use fleetprof_common::{Error, Profile, store};

use crate::{
    Query, QueryError,
    selection::{Filter, Selection},
    tfprof::{self, Options},
};

/// Real tfprof cannot read a larger message.
const MAX_TFPROF_BYTES: u64 = i32::MAX as u64;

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
            _ => {
                return Err(QueryError::Usage(format!(
                    "there is no export to '{target}'. Use perfetto, chrome, pprof or tfprof"
                )));
            }
        };
        let as_view = [("max_depth", "1000000"), ("output", "pprof")].into_iter().filter(|_| target == Target::Pprof);
        let Query { filter, options, .. } = Query::parse("code", as_view.chain(parameters))?;
        Ok(Self { target, filter, options })
    }

    /// Returns the caveats.
    pub fn write(&self, mut profile: Profile, path: &Path) -> Result<Vec<String>, QueryError> {
        let mut selection = Selection::new(&profile, &self.filter)?;
        if self.target == Target::Pprof {
            // Without stacks, name scopes are the next best thing.
            let view = if profile.frames.is_empty() { tfprof::View::Scope } else { tfprof::View::Code };
            let (_, file) = tfprof::answer(view, &mut selection, &self.options, crate::Format::Text)?;
            fs::write(path, file.unwrap_or_default().1).map_err(Error::writing(path))?;
            return Ok(selection.caveats);
        }
        if self.options.step.is_some() {
            selection.check_step(self.options.step)?;
        }
        if self.target != Target::Tfprof {
            let mut out = BufWriter::with_capacity(1 << 20, fs::File::create(path).map_err(Error::writing(path))?);
            timeline::write(&mut selection, self.options.step, self.target == Target::Perfetto, &mut out, path)?;
            out.flush().map_err(Error::writing(path))?;
            return Ok(selection.caveats);
        }
        let kept =
            |worker: usize| profile.workers[worker].nodes.iter().map(|node| selection.includes(worker, node)).collect();
        let nodes: Vec<(usize, Vec<bool>)> = selection.workers.iter().map(|&worker| (worker, kept(worker))).collect();
        let (hosts, mut caveats) = (selection.hosts, selection.caveats);
        profile.narrow(&hosts, nodes);
        caveats.extend(store::write_profile_pb(&profile, path, MAX_TFPROF_BYTES, self.options.step)?);
        Ok(caveats)
    }
}
