//! The answers of the web pages. A session is read once, and each answer holds only what one screen shows.

mod counters;
pub(crate) mod flame;
mod heat;
mod identity;
pub(crate) mod memory;
mod memory_levels;
pub(crate) mod node;
pub(crate) mod ops;
pub(crate) mod overview;
mod parameters;
mod place;
pub(crate) mod report;
mod rows;
pub(crate) mod search;
mod session;
pub(crate) mod span;
pub(crate) mod timeline;
mod window;
pub(crate) mod worker;

use std::path::Path;

use fleetprof_store::{Profile, Selection};
use parameters::Parameters;
pub use report::Report;
use session::LoadedSession;

use crate::{
    error::{Absent, QueryError},
    render::json,
};

pub struct Explorer {
    session: LoadedSession,
    rows: rows::Cache,
}

impl Explorer {
    /// Reads every event, which takes about as long as `diagnose`.
    pub fn open(folder: &Path) -> Result<Self, QueryError> {
        let (session, ()) = LoadedSession::read(Profile::open(folder)?, |_| Ok(()))?;
        Ok(Self { session, rows: rows::Cache::default() })
    }

    /// The JSON of one route under a session.
    pub fn answer(&self, route: &str, parameters: &[(String, String)]) -> Result<String, QueryError> {
        let session = &self.session;
        let parameters = Parameters(parameters);
        let selection = Selection::new(&session.profile, &parameters.filter())?;
        Ok(match route {
            "overview" => json(&overview::answer(session, &selection)),
            "worker" => json(&worker::answer(session, &selection, &parameters)?),
            "ops" => json(&ops::answer(&selection, &parameters)?),
            "flame" => json(&flame::answer(&selection, &parameters)?),
            "node" => json(&node::answer(&selection, &parameters)?),
            "memory" => json(&memory::answer(session, &selection)?),
            "timeline" => json(&timeline::answer(session, &self.rows, &selection, &parameters)?),
            "search" => json(&search::answer(session, &selection, &parameters)?),
            "span" => json(&span::answer(session, &self.rows, &parameters)?),
            _ => return Err(Absent::Route { name: route.into() }.into()),
        })
    }
}
