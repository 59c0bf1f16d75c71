//! The signals that are meant for the job, as a stream.

use std::io;

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// What terminals and schedulers send to ask for a checkpoint or an exit.
pub(super) const FORWARDED: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::URG,
    Signal::XCPU,
];

pub(super) type Signals = SelectAll<BoxStream<'static, Signal>>;

/// From this call on, these signals no longer end the process.
pub(super) fn listen(signals: impl IntoIterator<Item = Signal>) -> io::Result<Signals> {
    let arrivals = |wanted: Signal| {
        let mut listener = signal(SignalKind::from_raw(wanted.as_raw()))?;
        Ok(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| wanted).boxed())
    };
    signals.into_iter().map(arrivals).collect()
}
