//! A proxy between agents and the aggregator. It cuts and stalls, and reads both directions to learn what was
//! acknowledged, so that no test has to take the aggregator's word for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use fleetprof_common::Record;
use fleetprof_proto::v1::{
    Delivery, Finished, FromAgent, ToAgent, delivery::Content, from_agent::Message as Up, to_agent::Message as Down,
};
use prost::Message;

const PREFACE_BYTES: usize = 24;

/// What passed on all connections of one agent. Acknowledgements count even if they never reached it.
#[derive(Debug, Default, Clone)]
pub(crate) struct Ledger {
    pub(crate) welcomes: usize,
    pub(crate) acknowledged_steps: BTreeSet<i64>,
    /// The first that was acknowledged.
    pub(crate) finished: Option<Finished>,
    /// Steps that were sent, each time that they were.
    pub(crate) sent_steps: Vec<i64>,
}

#[derive(Default)]
struct State {
    ledger: Mutex<Ledger>,
    sockets: Mutex<Vec<TcpStream>>,
    /// Towards the aggregator, and from it.
    stalled: [AtomicBool; 2],
    is_dropped: AtomicBool,
}

pub(crate) struct Tap {
    pub(crate) address: String,
    state: Arc<State>,
}

/// Takes gRPC messages out of one direction of an HTTP/2 connection that has one stream.
#[derive(Default)]
struct Unframer {
    skip: usize,
    frames: Vec<u8>,
    data: Vec<u8>,
}

impl Unframer {
    fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        self.frames.extend(&bytes[skipped..]);
        while let Some(&[a, b, c, kind, ..]) = self.frames.first_chunk::<9>()
            && let Some(payload) = self.frames[9..].get(..u32::from_be_bytes([0, a, b, c]) as usize)
        {
            self.data.extend(payload.iter().filter(|_| kind == 0));
            self.frames.drain(..9 + payload.len());
        }
        while let Some(&[_, length @ ..]) = self.data.first_chunk::<5>()
            && let Some(message) = self.data[5..].get(..u32::from_be_bytes(length) as usize)
        {
            each(message);
            self.data.drain(..5 + message.len());
        }
    }
}

fn step_of(content: &Content) -> Option<i64> {
    let Content::Record(sent) = content else { return None };
    Some(Record::decode(sent.record.clone()).ok()?.head.step?.number)
}

/// The step in an encoded `Delivery`, such as a spool's file.
pub(crate) fn step_in(delivery: &[u8]) -> Option<i64> {
    step_of(&Delivery::decode(delivery).ok()?.content?)
}

impl State {
    fn pump(&self, direction: usize, mut from: TcpStream, mut to: TcpStream, mut each: impl FnMut(&[u8])) {
        let (mut buffer, skip) = ([0; 1 << 14], [PREFACE_BYTES, 0][direction]);
        let mut unframer = Unframer { skip, ..Unframer::default() };
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            unframer.feed(&buffer[..length], &mut each);
            while self.stalled[direction].load(Relaxed) {
                thread::sleep(Duration::from_millis(20));
            }
            let _ = to.write_all(&buffer[..length]);
        }
        let _ = to.shutdown(Shutdown::Both);
    }

    fn serve(&self, agent: TcpStream, aggregator: TcpStream) {
        let [agent_too, aggregator_too] = [&agent, &aggregator].map(|socket| {
            let _ = socket.set_nodelay(true);
            self.sockets.lock().unwrap().push(socket.try_clone().unwrap());
            socket.try_clone().unwrap()
        });
        let waiting = Mutex::new(BTreeMap::new());
        let up = |bytes: &[u8]| {
            if let Ok(FromAgent { message: Some(Up::Delivery(Delivery { serial, content: Some(content), .. })) }) =
                FromAgent::decode(bytes)
            {
                self.ledger.lock().unwrap().sent_steps.extend(step_of(&content));
                waiting.lock().unwrap().insert(serial, content);
            }
        };
        let down = |bytes: &[u8]| match ToAgent::decode(bytes).unwrap_or_default().message {
            Some(Down::Welcome(_)) => self.ledger.lock().unwrap().welcomes += 1,
            Some(Down::Ack(ack)) => {
                let covered: Vec<_> = waiting.lock().unwrap().extract_if(..=ack.serial, |_, _| true).collect();
                let mut ledger = self.ledger.lock().unwrap();
                for (_, content) in covered.into_iter().filter(|(serial, _)| !ack.unwanted || *serial < ack.serial) {
                    ledger.acknowledged_steps.extend(step_of(&content));
                    if let Content::Finished(finished) = content {
                        ledger.finished.get_or_insert(finished);
                    }
                }
            }
            _ => {}
        };
        thread::scope(|threads| {
            threads.spawn(|| self.pump(0, agent, aggregator, up));
            self.pump(1, aggregator_too, agent_too, down);
        });
    }
}

impl Tap {
    /// `target` is read for each new connection.
    pub(crate) fn to(target: Arc<Mutex<Option<String>>>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let tap = Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        thread::spawn(move || {
            for agent in listener.incoming().flatten().take_while(|_| !state.is_dropped.load(Relaxed)) {
                if let Some(Ok(aggregator)) = target.lock().unwrap().as_ref().map(TcpStream::connect) {
                    let state = state.clone();
                    thread::spawn(move || state.serve(agent, aggregator));
                }
            }
        });
        tap
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.state.ledger.lock().unwrap()
    }

    pub(crate) fn cut(&self) {
        self.state.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub(crate) fn stall(&self, up: bool, down: bool) {
        self.state.stalled.iter().zip([up, down]).for_each(|(stalled, now)| stalled.store(now, Relaxed));
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, Relaxed);
        self.cut();
        self.stall(false, false);
        let _ = TcpStream::connect(&self.address);
    }
}
