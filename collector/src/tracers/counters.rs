//! The loop that the counter tracers share.

use std::time::Duration;

use fleetprof_common::{Record, now_ns};
use fleetprof_proto::v1::{CounterSample, StepRecord};

use super::{Capture, Report, Unavailable};

const INTERVAL: Duration = Duration::from_millis(100);
const ROUNDS_PER_RECORD: usize = 10;

/// Takes one reading: a device, a counter's name and its value.
pub(super) type Note<'a> = &'a mut dyn FnMut(&str, &str, f64);

/// Calls `read` at the start, at each interval and at the end.
pub(super) fn sample(
    tracer: &str,
    capture: &Capture,
    mut read: impl FnMut(Note) -> Result<(), Unavailable>,
) -> Result<Report, Unavailable> {
    if !capture.arm(tracer) {
        return Ok(Report::default());
    }
    let mut counters = Vec::new();
    let mut is_last = false;
    for round in 1.. {
        let time_ns = now_ns();
        let result = read(&mut |device, name, value| {
            counters.push(CounterSample { time_ns, device: device.into(), name: name.into(), value })
        });
        if (is_last || result.is_err() || round % ROUNDS_PER_RECORD == 0) && !counters.is_empty() {
            let head = StepRecord { counters: std::mem::take(&mut counters), ..StepRecord::default() };
            capture.outlet.send("", Record { head, ..Record::default() });
        }
        result?;
        if is_last {
            break;
        }
        is_last = capture.sleep(INTERVAL);
    }
    Ok(Report::default())
}
