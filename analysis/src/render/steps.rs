//! Steps as text.

use std::collections::BTreeMap;

use fleetprof_common::{
    TimelineId,
    phrase::{bytes, time},
    stats,
};

use super::table::{or_dash, table};
use crate::{
    answers::steps::{DeviceRow, Place, StepRow, StepsAnswer},
    model::{Part, Parts},
};

/// The columns that say what a row is about, and which optional ones there are.
struct Columns {
    shows_device: bool,
    shows_memory: bool,
}

impl Columns {
    /// The device is shown only where a worker has several.
    fn of(answer: &StepsAnswer) -> Self {
        let share_a_worker = |pair: &[DeviceRow]| {
            pair[0].place.host == pair[1].place.host && pair[0].place.worker == pair[1].place.worker
        };
        Self {
            shows_device: answer.devices.windows(2).any(share_a_worker),
            shows_memory: answer.steps.iter().any(|step| step.peak_memory_bytes.is_some()),
        }
    }

    fn header(&self, rest: &[&'static str]) -> Vec<&'static str> {
        ["HOST", "RANK"].into_iter().chain(self.shows_device.then_some("DEVICE")).chain(rest.iter().copied()).collect()
    }

    fn cells(&self, place: &Place) -> Vec<String> {
        let mut cells = vec![place.host.clone(), place.rank.map_or("-".into(), |rank| rank.to_string())];
        if self.shows_device {
            cells.push(place.device.clone().unwrap_or("-".into()));
        }
        cells
    }
}

/// The mean of some steps of one timeline. `steps_cell` is their count, or the number of the only one.
fn mean_row(columns: &Columns, steps: &[&StepRow], steps_cell: String) -> Vec<String> {
    let parts = Parts::mean(steps.iter().map(|step| step.parts));
    let mut row = columns.cells(&steps[0].place);
    row.push(steps_cell);
    row.push(time(stats::mean(steps.iter().map(|step| step.duration_ns as f64))));
    row.extend(Part::ALL.map(|part| time(parts[part])));
    row.push(time(stats::mean(steps.iter().map(|step| step.summed_op_ns as f64))));
    if columns.shows_memory {
        let peak = steps.iter().filter_map(|step| step.peak_memory_bytes).max();
        row.push(or_dash(peak.map(|peak| bytes(peak as f64))));
    }
    row
}

fn device_row(columns: &Columns, device: &DeviceRow) -> Vec<String> {
    let times_ns = [device.span_ns, device.busy_ns, device.idle_ns, device.compute_ns, device.communication_ns];
    let mut row = columns.cells(&device.place);
    row.extend(times_ns.map(|ns| time(ns as f64)));
    row.push(device.overlap_percent.map_or("-".into(), |percent| format!("{percent:.1}%")));
    row
}

/// Each timeline's mean step, or with `each_step` all of them.
pub fn text(answer: &StepsAnswer, each_step: bool) -> String {
    let columns = Columns::of(answer);
    let header = |steps, length| {
        let mut header = columns.header(&[steps, length, "COMPUTE", "INPUT", "TRANSFER", "WAIT", "IDLE", "OPS SUMMED"]);
        header.extend(columns.shows_memory.then_some("PEAK MEMORY"));
        header
    };
    let mut text = if each_step {
        table(
            &header("STEP", "ELAPSED"),
            answer.steps.iter().map(|row| mean_row(&columns, &[row], row.step.to_string())),
        )
    } else {
        let mut timelines = BTreeMap::<TimelineId, Vec<&StepRow>>::new();
        answer.steps.iter().for_each(|row| timelines.entry(row.timeline).or_default().push(row));
        table(
            &header("STEPS", "MEAN STEP"),
            timelines.values().map(|rows| mean_row(&columns, rows, rows.len().to_string())),
        )
    };
    text += "COMPUTE is elapsed time. OPS SUMMED adds up ops that ran side by side.";
    text += if each_step { "\n" } else { " --each-step shows every step.\n" };
    if !answer.devices.is_empty() {
        text += "\nDevices, over the whole capture. OVERLAP is the part of communication that ran beside compute.\n";
        let header = columns.header(&["SPAN", "BUSY", "IDLE", "COMPUTE", "COMMUNICATION", "OVERLAP"]);
        text += &table(&header, answer.devices.iter().map(|device| device_row(&columns, device)));
    }
    text
}
