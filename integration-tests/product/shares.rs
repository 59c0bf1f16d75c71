//! Several aggregators take one session, and `merge` joins their folders.

use std::{fs, path::Path};

use fleetprof_proto::tensorflow::tfprof::ProfileProto;
use prost::Message;
use serde_json::Value;

use crate::{
    live::manifest,
    simulation::slow,
    support::{Cluster, Daemon, ask, assert_holds, run, text},
    traces::save_host,
};

const ALONE: &str = "only share";

/// Gives each host an agent that watches what `fill` leaves in its folder.
fn cluster_of(hosts: &[usize], fill: &impl Fn(usize, &Path)) -> (Cluster, Vec<Daemon>) {
    let cluster = Cluster::start();
    let agent = |&host: &usize| {
        let name = format!("h{host}");
        fill(host, &cluster.path(&name));
        cluster.agent(&name, &cluster.path(&name))
    };
    let agents = hosts.iter().map(agent).collect();
    (cluster, agents)
}

fn steps_of(host: usize, folder: &Path) {
    save_host(folder, [1, 2], 100 + 50 * host as i64);
}

/// An answer without its clock readings and the evidence from its hosts' counters, which no two sessions share.
fn without_clocks(mut answer: Value) -> Value {
    match &mut answer {
        Value::Object(fields) => {
            fields.retain(|key, _| !key.starts_with("clock_") && key != "armed_ns");
            fields.values_mut().for_each(|field| *field = without_clocks(field.take()));
        }
        Value::Array(items) => {
            items.retain(|item| !item.as_str().is_some_and(|sentence| sentence.starts_with("h3") && sentence != "h3"));
            items.iter_mut().for_each(|item| *item = without_clocks(item.take()));
        }
        _ => {}
    }
    answer
}

/// Returns the diagnosis.
fn assert_two_give_what_one_gives(fill: impl Fn(usize, &Path)) -> Value {
    let [(one, _all), (a, _even), (b, _odd)] = [&[0, 1, 2, 3][..], &[0, 2], &[1, 3]].map(|it| cluster_of(it, &fill));
    let capture = ["capture", "--duration-ms", "50", "--session-id", "s"];
    one.run(&capture).exits(0);
    let both = format!("{},{}", a.address, b.address);
    let captured = run(&[&capture[..], &["--aggregator", &both]].concat()).exits(0).says(&[ALONE]);
    let folders: Vec<&str> = captured.text().lines().collect();
    assert_eq!(folders, [&a, &b].map(|it| it.session("s").canonicalize().unwrap().display().to_string()));
    assert_eq!(manifest(&a, "s")["options"]["created_ns"], manifest(&b, "s")["options"]["created_ns"]);

    let (whole, joined, half) = (one.session("s"), one.path("joined"), one.path("half"));
    for share in [a.session("s"), b.session("s").join("profile.pb")] {
        assert_holds(&ask("hosts", &share, &[])["caveats"].to_string(), &[ALONE, "of the 2"]);
    }
    assert_holds(&ask("diagnose", &a.session("s"), &[])["caveats"].to_string(), &[ALONE]);
    run(&["merge", folders[1], "--out", text(&half)]).exits(3).says(&["only share 2 of the 2"]);
    let merged = run(&["merge", text(&half), folders[0], "--out", text(&joined)]).exits(0);
    assert!(!merged.stderr.contains(ALONE), "{}", merged.stderr);

    for args in [&["hosts"][..], &["top", "--limit", "0"], &["diagnose"], &["op"], &["scope"], &["graph"], &["code"]] {
        for filter in [&[][..], &["--host", "h1"]] {
            let [of_one, of_two] = [&whole, &joined].map(|it| ask(args[0], it, &[&args[1..], filter].concat()));
            assert_eq!(without_clocks(of_one), without_clocks(of_two), "{args:?} {filter:?}");
        }
    }
    // All that tfprof reads. The bytes differ in field 1000, which holds the clocks' errors.
    let [of_one, of_two] =
        [&whole, &joined].map(|folder| ProfileProto::decode(&*fs::read(folder.join("profile.pb")).unwrap()).unwrap());
    assert!(of_one.nodes.len() >= 3 && of_one == of_two);
    ask("diagnose", &joined, &[])
}

#[test]
fn two_aggregators_joined_give_what_one_gives_for_tensorflow() {
    assert_two_give_what_one_gives(steps_of);
}

#[test]
fn two_aggregators_joined_blame_the_straggler_that_one_blames() {
    let traces = slow(3, "backward", 40e3).write();
    let diagnosis = assert_two_give_what_one_gives(|rank, folder| {
        fs::create_dir(folder).unwrap();
        fs::copy(traces.path(&format!("in/rank{rank}.json")), folder.join("trace.json")).unwrap();
    });
    assert_eq!([&diagnosis["verdict"], &diagnosis["findings"][0]["hosts"][0]], ["straggler", "h3"]);
}

#[test]
fn named_hosts_go_to_their_own_aggregators_and_a_refusal_stops_the_rest() {
    let [(a, _even), (b, _odd)] = [[0, 2], [1, 3]].map(|hosts| cluster_of(&hosts, &steps_of));
    let both = format!("{},{}", a.address, b.address);
    let on_both = |args: &[&str]| run(&[args, &["--aggregator", &both]].concat());

    let id = on_both(&["capture", "--hosts", "h1,h2", "--duration-ms", "0", "--detach"]).exits(0);
    a.wait_for_events("h2", 6);
    b.wait_for_events("h1", 6);
    let stopped = on_both(&["stop", id.text().trim(), "--format", "json"]).exits(0).json();
    let hosts = |share: usize| stopped["shares"][share]["hosts"].as_array().unwrap().clone();
    assert_eq!([0, 1].map(hosts).concat().iter().map(|host| &host["name"]).collect::<Vec<_>>(), ["h2", "h1"]);

    let alone = on_both(&["capture", "--hosts", "h3", "--duration-ms", "50", "--session-id", "taken"]).exits(0);
    assert!(!alone.stderr.contains(ALONE) && !a.session("taken").exists());
    on_both(&["capture", "--duration-ms", "0", "--session-id", "taken"]).exits(1).says(&["already", "now stopped"]);
    run(&["capture", "--aggregator", &format!("{0},{0}", a.address)]).exits(1).says(&["have a host named h0"]);
}
