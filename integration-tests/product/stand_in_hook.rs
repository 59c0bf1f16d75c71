//! Plays a training process on the hook's socket.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::support::{Cluster, Daemon, wait_until};

pub(crate) struct Worker {
    socket: UnixStream,
    /// The command that started its latest session.
    pub(crate) start: Value,
}

impl Worker {
    pub(crate) fn attach(cluster: &Cluster, host: &str, pid: usize, rank: usize) -> Self {
        Self::greet(cluster, host, json!({"pid": pid, "rank": rank}))
    }

    pub(crate) fn of_job(cluster: &Cluster, host: &str, pid: usize, job: &str) -> Self {
        Self::greet(cluster, host, json!({"pid": pid, "rank": 0, "job": job}))
    }

    /// Returns once the aggregator lists it.
    pub(crate) fn greet(cluster: &Cluster, host: &str, mut hello: Value) -> Self {
        let mut socket = None;
        wait_until("an agent listens", || {
            socket = UnixStream::connect(cluster.path(&format!("{host}.state/hook.sock"))).ok();
            socket.is_some()
        });
        let mut worker = Self { socket: socket.unwrap(), start: Value::Null };
        worker.socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let name = format!("rank-{}.pid{}", hello["rank"], hello["pid"]);
        hello["type"] = "hello".into();
        worker.send(hello, "");
        wait_until("the worker is attached", || {
            let status = cluster.host_status(host);
            let is_listed = status["workers"].as_array().is_some_and(|all| all.iter().any(|it| it["name"] == name));
            status["connected"] == true && is_listed
        });
        worker
    }

    pub(crate) fn send(&mut self, header: Value, payload: &str) {
        let header = header.to_string();
        let lengths = [header.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
        self.socket.write_all(&[lengths.as_flattened(), header.as_bytes(), payload.as_bytes()].concat()).unwrap();
    }

    /// Sends a message of its session that has no fields.
    pub(crate) fn say(&mut self, kind: &str) {
        self.send(json!({"type": kind, "session": self.start["session"]}), "");
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, kind: &str) -> Value {
        let mut lengths = [[0; 4]; 2];
        self.socket.read_exact(lengths.as_flattened_mut()).unwrap();
        let mut header = vec![0; u32::from_le_bytes(lengths[0]) as usize];
        self.socket.read_exact(&mut header).unwrap();
        let command: Value = serde_json::from_slice(&header).unwrap();
        assert_eq!(command["type"], kind);
        command
    }

    #[track_caller]
    pub(crate) fn expect_hang_up(&mut self) {
        assert_eq!(self.socket.read(&mut [0]).unwrap_or(0), 0, "the agent sent a command");
    }

    pub(crate) fn arm(&mut self) {
        self.start = self.expect("start");
        self.say("armed");
    }

    /// Sends step 1, with one `aten::mm`.
    pub(crate) fn send_step(&mut self, start_us: u64, op_us: u64) {
        let events = [("user_annotation", "ProfilerStep#1", 900), ("cpu_op", "aten::mm", op_us)].map(
            |(cat, name, dur)| json!({"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": start_us, "dur": dur}),
        );
        let header = json!({"type": "kineto", "session": self.start["session"]});
        self.send(header, &json!({"traceEvents": events}).to_string());
    }

    /// Waits for a session, and hands over one step.
    pub(crate) fn answer(&mut self, start_us: u64, op_us: u64, loss: Option<&str>) {
        self.arm();
        self.send_step(start_us, op_us);
        if let Some(text) = loss {
            self.send(json!({"type": "loss", "session": self.start["session"], "text": text}), "");
        }
        self.say("done");
    }
}

pub(crate) fn bare_agent(cluster: &Cluster, host: &str) -> Daemon {
    cluster.join(host, &mut cluster.agent_command(host, &cluster.address))
}

pub(crate) fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

pub(crate) fn wait_until_stored(cluster: &Cluster) {
    wait_until("the sessions are stored", || cluster.status()["sessions"] == json!([]));
}
