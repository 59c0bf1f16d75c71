//! What the aggregator and the agents refuse of their peers.

use std::{fs::File, net::TcpListener};

use fleetprof_common::{Caveat, Record, now_ns};
use fleetprof_proto::v1::{
    Delivery, FromAgent, Hello, HostState, Pong, WorkerRecord, agents_client::AgentsClient, delivery::Content,
    from_agent::Message as Up, to_agent::Message as Down,
};
use futures::StreamExt;

use crate::{
    storm::rig::Rig,
    support::{Cluster, Daemon, run, text, wait_until},
    traces::save_host,
};

fn listener(ip: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn the_aggregator_dials_only_what_is_allowed() {
    let rig = Rig::new(&["--dial-allow", "127.0.0.2"]);
    let [(allowed, there), (refused, elsewhere), (named, by_number)] =
        ["127.0.0.2", "127.0.0.3", "127.0.0.1"].map(listener);
    for address in [elsewhere, by_number.replace("127.0.0.1", "localhost")] {
        rig.run(&["capture", "--service-address", &address]).exits(3).says(&[&address, "dial_allow"]);
    }
    rig.run(&["capture", "--service-address", &there, "--detach"]).exits(0);
    wait_until("the allowed address is dialled", || allowed.accept().is_ok());
    assert!(refused.accept().is_err() && named.accept().is_err());
    run(&["aggregator", "--listen", "127.0.0.1:0", "--dial-allow", "127.0.0.2:80"]).exits(2).says(&["no port"]);
}

#[test]
fn an_agent_dials_a_sessions_port_only_if_allowed() {
    let (cluster, (port, address)) = (Cluster::start(), listener("127.0.0.1"));
    let _agent =
        cluster.join("a", cluster.agent_command("a", &cluster.address).env("FLEETPROF_DIAL_ALLOW", "127.0.0.2"));
    let address = address.replace("127.0.0.1", "a");
    cluster.run(&["capture", "--duration-ms", "50", "--service-address", &address]).exits(3).says(&["dial_allow"]);
    assert!(port.accept().is_err());
}

#[test]
fn hosts_sessions_and_names_past_their_limits_are_refused() {
    let rig = Rig::new(&["--max-hosts", "2", "--max-open-sessions", "1"]);
    let (hosts, log) = ([rig.joined("a", 1, None), rig.joined("b", 2, None)], rig.session("log"));
    let mut third = rig.command(&["agent", "--host-name", "c", "--state-dir", text(&hosts[0].folder.join("c"))]);
    let _third = Daemon(third.stderr(File::create(&log).unwrap()).spawn().unwrap());
    wait_until("the third is refused", || std::fs::read_to_string(&log).unwrap().contains("Raise max_hosts"));
    rig.open("s", "a,b,c").exits(2).says(&["3 hosts and addresses", "max_hosts"]);
    rig.open("s", &"x".repeat(254)).exits(2).says(&["254 bytes in a host's name"]);
    rig.open("s", "a").exits(0);
    rig.open("t", "b").exits(1).says(&["max_open_sessions"]);
    rig.run(&["stop", "s"]).exits(0);
    rig.open("t", "b").exits(0);
}

#[test]
fn a_host_with_too_many_workers_keeps_the_first_and_says_so() {
    let rig = Rig::new(&["--max-workers-per-host", "2"]);
    let host = rig.joined("a", 100, None);
    ["x", "y", "z"].into_iter().for_each(|worker| save_host(&host.folder.join("traces").join(worker), [1], 100));
    rig.run(&["capture", "--steps", "1"]).exits(3).says(&["3 workers, and the limit is 2 (max_workers_per_host)"]);
}

/// Plays agent `a` in session `s`. Returns for each record whether it was kept.
async fn deliver(rig: &Rig, records: &[WorkerRecord]) -> Vec<bool> {
    let (up, outgoing) = futures::channel::mpsc::unbounded();
    let (send, mut kept) = (|message| up.unbounded_send(message).unwrap(), Vec::new());
    let state = Some(HostState { workers: vec![Default::default()], ..HostState::default() });
    let protocol = fleetprof_proto::AGENT_PROTOCOL;
    send(Up::Hello(Hello { host: "a".into(), agent_id: "1".into(), protocol, state, ..Hello::default() }));
    let mut client = AgentsClient::connect(rig.url()).await.unwrap();
    let mut incoming = client.attach(outgoing.map(|it| FromAgent { message: Some(it) })).await.unwrap().into_inner();
    while kept.len() < records.len() {
        match incoming.message().await.unwrap().unwrap().message.unwrap() {
            Down::Ping(ping) => send(Up::Pong(Pong { sent: ping.sent, agent_time_ns: now_ns() })),
            Down::Welcome(_) => drop(rig.open("s", "a").exits(0)),
            Down::Start(start) => records.iter().zip(1..).for_each(|(record, serial)| {
                let (session, content) = (start.session.clone(), Some(Content::Record(record.clone())));
                send(Up::Delivery(Delivery { serial, session, content }));
            }),
            Down::Ack(ack) => kept.push(!ack.unwanted),
            Down::Stop(_) => {}
        }
    }
    kept
}

#[tokio::test]
async fn a_bomb_a_long_name_and_a_changed_record_end_the_hosts_part() {
    let good = WorkerRecord { worker: "w".into(), record: Record::default().encode(), ..WorkerRecord::default() };
    let bomb = zstd::bulk::compress(&vec![0; 17 << 20], 1).unwrap().into();
    for (bad, reason) in [
        (WorkerRecord { sequence: 1, record: bomb, ..good.clone() }, "decompresses to 17825792"),
        (WorkerRecord { worker: "w".repeat(4097), ..good.clone() }, "4097 bytes in a name"),
        (
            WorkerRecord { record: Record::of_loss(Caveat::Quoted("x".into())).encode(), ..good.clone() },
            "two different records",
        ),
    ] {
        let rig = Rig::new(&[]);
        assert_eq!(deliver(&rig, &[good.clone(), good.clone(), bad]).await, [true, true, false]);
        rig.run(&["stop", "s"]).exits(0).says(&[reason]);
    }
}
