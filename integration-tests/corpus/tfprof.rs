//! Real tfprof's answers, by every road to a profile.

use std::{
    cell::Cell,
    collections::BTreeSet,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use fleetprof_proto::{
    tensorflow::tfprof::{AdviceProto, GraphNodeProto, MultiGraphNodeProto, ProfileProto},
    wire::{Value, fields, put_bytes, put_int, put_nested},
};
use fleetprof_store::Profile;
use fleetprof_tfprof::node;
use prost::Message;
use serde::Deserialize;

use crate::{
    corpus, entries, name_of, outputs,
    support::{Cluster, Ran, ask, run, text},
};

#[derive(Deserialize)]
struct Golden {
    name: String,
    view: String,
    args: Vec<String>,
    host: Option<String>,
    golden_proto: PathBuf,
    golden_text: PathBuf,
    golden_file: Option<PathBuf>,
    checkpoint: Option<PathBuf>,
    #[serde(default)]
    open_fields: Vec<String>,
}

struct Case {
    folder: PathBuf,
    goldens: Vec<Golden>,
    merged: tempfile::TempDir,
    /// The node and position of each input that names a slot other than 0. tfprof shows slot 0's shape there.
    slotted: BTreeSet<(String, i32)>,
    /// The 2017 schema has none, and so no memory in its timelines.
    has_allocations: Cell<bool>,
}

fn gunzip(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn cases() -> Vec<Case> {
    let case = |folder: PathBuf| {
        let goldens: Vec<Golden> = serde_json::from_slice(&fs::read(folder.join("queries.json")).unwrap()).unwrap();

        let merged = tempfile::tempdir().unwrap();
        run(&["merge", text(&folder.join("hosts")), "--out", text(merged.path())]).exits(0);
        let profile = Profile::open(merged.path()).unwrap();
        let definitions = profile.workers.iter().flat_map(|worker| &worker.nodes).map(|node| &node.definition);
        let inputs = definitions
            .flat_map(|node| node.inputs.iter().zip(0..).map(move |(input, position)| (node, input, position)));
        let slotted = inputs
            .filter(|(_, input, _)| node::source(input).1 != 0)
            .map(|(node, _, position)| (node.name.clone(), position))
            .collect();
        Case { folder, goldens, merged, slotted, has_allocations: Cell::new(true) }
    };
    let cases: Vec<Case> = entries(&corpus("tfprof"))
        .into_iter()
        .filter(|folder| folder.join("queries.json").exists())
        .map(case)
        .collect();
    assert!(cases.len() >= 6 && cases.iter().all(|case| case.goldens.len() > 10));
    cases
}

impl Case {
    fn blank_tree(&self, node: &mut GraphNodeProto, golden: &Golden) {
        node.input_shapes.retain(|&position, _| !self.slotted.contains(&(node.name.clone(), position)));
        assert!(golden.open_fields.iter().all(|field| field == "devices"));
        if !golden.open_fields.is_empty() {
            node.devices.truncate(1);
        }

        node.children.iter_mut().for_each(|child| self.blank_tree(child, golden));
    }

    fn blank_multi(&self, row: &mut MultiGraphNodeProto, golden: &Golden) {
        row.graph_nodes.iter_mut().for_each(|node| self.blank_tree(node, golden));
        row.children.iter_mut().for_each(|child| self.blank_multi(child, golden));
    }

    fn comparable(&self, bytes: &[u8], golden: &Golden) -> String {
        if ["op", "code"].contains(&golden.view.as_str()) {
            let mut root = MultiGraphNodeProto::decode(bytes).unwrap();
            self.blank_multi(&mut root, golden);
            format!("{root:?}").replace(" name: ", "\n")
        } else {
            let mut root = GraphNodeProto::decode(bytes).unwrap();
            self.blank_tree(&mut root, golden);
            format!("{root:?}").replace(" name: ", "\n")
        }
    }

    /// `query` gets the view and its options.
    fn check(&self, golden: &Golden, query: impl Fn(&[&str]) -> Ran) {
        let label = format!("{} {}", name_of(&self.folder), golden.name);
        if golden.view == "advise" {
            return self.check_advice(golden, &label, query);
        }
        let scratch = tempfile::tempdir().unwrap();
        let in_scratch = |arg: &String| arg.replace("outfile=", &format!("outfile={}/", text(scratch.path())));
        let checkpoint =
            golden.checkpoint.iter().map(|prefix| format!("--checkpoint_path={}", text(&self.folder.join(prefix))));
        let args: Vec<String> =
            [&golden.view].into_iter().chain(&golden.args).map(in_scratch).chain(checkpoint).collect();
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let ours = query(&[&args[..], &["--format", "proto"]].concat()).exits(0).stdout;
        let theirs = gunzip(&self.folder.join(&golden.golden_proto));
        let shown = self.comparable(&theirs, golden);
        assert_same_lines(&self.comparable(&ours, golden), &shown, &label);

        let selects = |column: &str| golden.args.iter().any(|arg| arg.split(',').any(|selected| selected == column));
        if let Some(file) = &golden.golden_file {
            let (ours, theirs) = (entries(scratch.path()).remove(0), gunzip(&self.folder.join(file)));
            match name_of(&ours) {
                "pprof" => assert_same_lines(&outputs::samples(&gunzip(&ours)), &outputs::samples(&theirs), &label),
                _ => outputs::assert_same_timeline(&fs::read(ours).unwrap(), &theirs, self.has_allocations.get()),
            }
        } else if !selects("device") || golden.open_fields.is_empty() {
            let theirs = fs::read_to_string(self.folder.join(&golden.golden_text)).unwrap();
            let theirs = &theirs[theirs.find("node name |").unwrap()
                ..theirs.find("\n======================End").unwrap_or(theirs.len())];
            let sound = |text: &str| {
                let is_flawed = |line: &str| {
                    let of_slotted = |(name, _): &(String, i32)| {
                        line.trim_start().starts_with(&format!("{name} ("))
                            || (line.starts_with("input_type:") && shown.contains(&format!("\n{name:?}")))
                    };
                    self.slotted.iter().any(of_slotted)
                };
                text.lines().filter(|line| !(selects("input_shapes") && is_flawed(line))).collect::<Vec<_>>().join("\n")
            };
            assert_same_lines(&sound(query(&args).exits(0).text()), &sound(theirs), &label);
        }
    }

    /// tfprof has no JobChecker, and prints a top scope's own time where its total belongs.
    fn check_advice(&self, golden: &Golden, label: &str, query: impl Fn(&[&str]) -> Ran) {
        let sound = |text: &str| {
            let lines = text
                .lines()
                .map(|line| if line.contains(" graph node: ") { line.split(',').next().unwrap() } else { line });
            lines.collect::<Vec<_>>().join("\n")
        };
        let reports = |bytes: &[u8]| {
            let mut checkers = AdviceProto::decode(bytes).unwrap().checkers;
            checkers.remove("JobChecker");
            checkers
                .into_iter()
                .map(|(name, checker)| (name, checker.reports.iter().map(|report| sound(report)).collect::<Vec<_>>()))
                .collect::<Vec<_>>()
        };
        let ours = query(&["advise", "--format", "proto"]).exits(0).stdout;
        assert_eq!(reports(&ours), reports(&gunzip(&self.folder.join(&golden.golden_proto))), "{label}");
        let sections = |text: &str| {
            let sections = text.split("\n\n").map(|section| sound(section.trim()));
            sections
                .filter(|section| !section.is_empty() && !section.starts_with("JobChecker"))
                .collect::<BTreeSet<_>>()
        };
        let theirs = fs::read_to_string(self.folder.join(&golden.golden_text)).unwrap();
        assert_eq!(sections(query(&["advise"]).exits(0).text()), sections(&theirs), "{label}");
    }

    fn check_all(&self, query: impl Fn(&[&str]) -> Ran) {
        for golden in &self.goldens {
            let host: Vec<&str> = golden.host.iter().flat_map(|host| ["--host", host]).collect();
            self.check(golden, |args| query(&[args, &host].concat()));
        }
    }

    /// The profile that tfprof saved for a golden's host.
    fn saved(&self, golden: &Golden) -> PathBuf {
        let own = self.folder.join(format!("profile.{}.pb.gz", golden.host.as_deref().unwrap_or("merged")));
        if own.exists() { own } else { self.folder.join("profile.pb") }
    }
}

#[track_caller]
fn assert_same_lines(ours: &str, theirs: &str, label: &str) {
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{label}"));
    assert_eq!(ours.lines().count(), theirs.lines().count(), "{label}");
}

fn on(profile: &Path) -> impl Fn(&[&str]) -> Ran {
    move |args| run(&[args, &[text(profile)]].concat())
}

#[test]
fn through_merge() {
    cases().iter().for_each(|case| case.check_all(on(case.merged.path())));
}

#[test]
fn from_a_profile_pb_copied_out_of_its_folder() {
    for case in cases() {
        let copy = tempfile::NamedTempFile::new().unwrap();
        fs::copy(case.merged.path().join("profile.pb"), &copy).unwrap();
        case.check_all(on(copy.path()));
    }
}

#[test]
fn through_agents() {
    for case in cases() {
        let cluster = Cluster::start();
        let _agents: Vec<_> =
            entries(&case.folder.join("hosts")).iter().map(|host| cluster.agent(name_of(host), host)).collect();
        cluster.run(&["capture", "--duration-ms", "50", "--session-id", "s"]).exits(0);
        case.check_all(|args| cluster.run(&[args, &["s"]].concat()));
    }
}

#[test]
fn from_tfprofs_saved_profiles() {
    for case in cases() {
        case.goldens.iter().for_each(|golden| case.check(golden, on(&case.saved(golden))));
        let saved = entries(&case.folder)
            .into_iter()
            .filter(|path| name_of(path).starts_with("profile.") && !name_of(path).contains("merged"));
        let (saved, out) = (saved.collect::<Vec<_>>(), tempfile::tempdir().unwrap());
        run(&[&["merge", "--out", text(out.path())][..], &saved.iter().map(|path| text(path)).collect::<Vec<_>>()]
            .concat())
        .exits(0);
        case.check_all(on(out.path()));
    }
}

#[test]
fn the_corpus_raises_no_false_alarm() {
    for case in cases() {
        let caveats = ask("hosts", case.merged.path(), &[])["caveats"].clone();
        let alarms = caveats
            .as_array()
            .unwrap()
            .iter()
            .filter(|caveat| !caveat.as_str().unwrap().starts_with("gpu2: Ops ran on a GPU"));
        assert_eq!(alarms.count(), 0, "{}: {caveats}", name_of(&case.folder));
    }
}

/// Rewrites a profile as the first release saved it: memory inside each ExecProfile, strings inside each frame.
fn as_in_2017(mut profile: ProfileProto) -> Vec<u8> {
    let mut out = Vec::new();
    for (id, node) in &mut profile.nodes {
        for frame in node.trace.iter_mut().flat_map(|code| &mut code.traces) {
            let string = |id: &mut i64| profile.id_to_string[&std::mem::take(id)].clone();
            (frame.file, frame.function, frame.line) =
                (string(&mut frame.file_id), string(&mut frame.function_id), string(&mut frame.line_id));
        }
        let execs = std::mem::take(&mut node.execs);
        let mut bytes = node.encode_to_vec();
        for (step, mut exec) in execs {
            let (memory, _) = (std::mem::take(&mut exec.memory_execs), std::mem::take(&mut exec.allocations));
            let mut old = exec.encode_to_vec();
            for (today, then) in [(6, 7), (7, 8), (8, 9), (9, 10), (2, 11), (3, 12), (4, 13), (5, 14)] {
                let value = |bytes: Vec<u8>| {
                    fields(&bytes).flatten().find_map(|field| {
                        if let (true, Value::Varint(n)) = (field.0 == today, field.1) { Some(n as i64) } else { None }
                    })
                };
                put_int(&mut old, then, memory.iter().filter_map(|run| value(run.encode_to_vec())).sum());
            }
            put_int(&mut old, 16, 1);
            put_nested(&mut bytes, 12, |entry| {
                put_int(entry, 1, step);
                put_bytes(entry, 2, &old);
            });
        }
        put_nested(&mut out, 1, |entry| {
            put_int(entry, 1, *id);
            put_bytes(entry, 2, &bytes);
        });
    }
    put_int(&mut out, 2, profile.has_trace.into());
    out
}

#[test]
fn from_saved_profiles_in_the_2017_schema() {
    for case in cases() {
        let old = tempfile::NamedTempFile::new().unwrap();
        case.has_allocations.set(false);
        for golden in &case.goldens {
            let saved = case.saved(golden);
            let bytes = if name_of(&saved).ends_with(".gz") { gunzip(&saved) } else { fs::read(&saved).unwrap() };
            fs::write(&old, as_in_2017(ProfileProto::decode(&bytes[..]).unwrap())).unwrap();
            case.check(golden, on(old.path()));
        }
    }
}

#[test]
fn exports_and_tfprofs_file_flags_give_each_hosts_answers() {
    for case in cases() {
        let exported = tempfile::NamedTempFile::new().unwrap();
        for golden in &case.goldens {
            let host: Vec<&str> = golden.host.iter().flat_map(|host| ["--host", host]).collect();
            run(&[&["export", text(case.merged.path()), "--to", "tfprof", "--out", text(exported.path())][..], &host]
                .concat())
            .exits(0);
            case.check(golden, on(exported.path()));

            let hosts = entries(&case.folder.join("hosts"));
            let files =
                entries(hosts.iter().find(|host| golden.host.as_deref() == Some(name_of(host))).unwrap_or(&hosts[0]));
            let [graphs, runs, logs] = ["graph", "run_meta", "op_log"].map(|kind| {
                files.iter().filter(|file| name_of(file).starts_with(kind)).map(|file| text(file)).collect::<Vec<_>>()
            });
            if graphs.len() == 1 && (golden.host.is_some() || hosts.len() == 1) {
                let flags = ["--graph_path", graphs[0], "--run_meta_path", &runs.join(","), "--op_log_path", logs[0]];
                case.check(golden, |args| run(&[args, &flags].concat()));
            }
        }
    }
}

#[test]
fn each_gpu_has_its_own_utilization_among_all_hosts() {
    let case = cases().into_iter().find(|case| name_of(&case.folder) == "gpu_shaped").unwrap();
    let alone = case.goldens.iter().filter(|golden| golden.view == "advise").flat_map(|golden| {
        let mut advice = AdviceProto::decode(&gunzip(&case.folder.join(&golden.golden_proto))[..]).unwrap();
        advice.checkers.remove("AcceleratorUtilizationChecker").unwrap().reports
    });
    let alone: Vec<String> = alone.collect();
    assert_eq!(alone.len(), 3);
    for profile in [case.merged.path().into(), case.merged.path().join("profile.pb")] {
        assert_eq!(
            ask("advise", &profile, &[])["checkers"]["AcceleratorUtilizationChecker"]["reports"],
            serde_json::json!(alone)
        );
    }
}

#[test]
fn the_traffic_that_tfprof_never_counts_is_reported() {
    let (folder, out) = (corpus("tfprof/ps_2workers/hosts/worker1"), tempfile::tempdir().unwrap());
    run(&["merge", text(&folder.join("run_meta_1.pb")), "--out", text(out.path())]).exits(0);
    let report = ask("advise", out.path(), &[])["checkers"]["JobChecker"]["reports"][0].to_string();
    crate::support::assert_holds(
        &report,
        &["21.15ms, beside 15.59ms", "link: ps-0 to worker1 (worker-1)", "hidden/kernel/read"],
    );
}
