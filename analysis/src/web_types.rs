//! Keeps `web/api.d.ts` equal to the Rust types of the answers that the pages read.

use std::{any::TypeId, collections::BTreeMap, fs};

use ts_rs::{Config, TS, TypeVisitor};

use crate::{
    answers::{
        diff::DiffAnswer,
        status::{FleetStatus, Refusal, ServerInfo, SessionList},
    },
    explorer::{
        flame::FlameAnswer, memory::MemoryAnswer, node::NodeAnswer, ops::OpsAnswer, overview::Overview,
        report::ReportAnswers, search::SearchAnswer, span::SpanAnswer, timeline::TimelineAnswer, worker::WorkerAnswer,
    },
};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../web/api.d.ts");
const HEADER: &str = "// The answers that the pages read. Times are nanoseconds.\n\
                      // Generated from the Rust types by `cargo test -p fleetprof-analysis web_types`. Do not edit.\n";

/// Collects the declarations of a type and of all that it refers to.
struct Declarations {
    config: Config,
    visited: Vec<TypeId>,
    by_name: BTreeMap<String, String>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Only derived types have a path. Numbers, lists and the like need no declaration.
        if T::output_path().is_none() || self.visited.contains(&TypeId::of::<T>()) {
            return;
        }
        self.visited.push(TypeId::of::<T>());
        let declaration = T::docs().unwrap_or_default() + &T::decl(&self.config);
        if let Some(other) = self.by_name.insert(T::ident(&self.config), declaration.clone()) {
            assert_eq!(other, declaration, "two types have one name");
        }
        T::visit_dependencies(self);
    }
}

fn generate() -> String {
    let config = Config::new().with_large_int("number");
    let mut all = Declarations { config, visited: Vec::new(), by_name: BTreeMap::new() };
    all.visit::<ServerInfo>();
    all.visit::<Refusal>();
    all.visit::<SessionList>();
    all.visit::<FleetStatus>();
    all.visit::<DiffAnswer>();
    all.visit::<Overview>();
    all.visit::<WorkerAnswer>();
    all.visit::<OpsAnswer>();
    all.visit::<FlameAnswer>();
    all.visit::<NodeAnswer>();
    all.visit::<MemoryAnswer>();
    all.visit::<TimelineAnswer>();
    all.visit::<SearchAnswer>();
    all.visit::<SpanAnswer>();
    all.visit::<ReportAnswers>();
    let text = [HEADER.into()].into_iter().chain(all.by_name.into_values().map(|it| it + "\n")).collect::<Vec<_>>();
    text.join("\n").lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

#[test]
fn the_committed_types_are_current() {
    let generated = generate();
    if fs::read_to_string(PATH).ok().as_ref() != Some(&generated) {
        fs::write(PATH, generated).unwrap();
        panic!("web/api.d.ts was stale, and has been rewritten. Run `npm run --prefix web lint`, and commit it");
    }
}
