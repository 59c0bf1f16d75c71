//! Lays a timeline's spans over each other, so that each instant has one owner.
//!
//! From the top: work on the device, or on the CPU where there is none; collectives; servers; input; compiling and
//! saving; and last the ops that may only be waiting.

use fleetprof_common::{HostTime, StepId};

use super::{
    activity::Activity,
    events::{DeviceEvents, Events, WorkerStep, cover},
    fragments::{Fragment, flatten, overlay, union},
    syncs::DeviceSync,
};

/// What all timelines of one worker share. Each is flat.
pub(super) struct CpuLayers {
    /// The ops that surely work. They are `Host` if the worker has devices.
    work: Vec<Fragment>,
    /// The collectives that run on the CPU.
    collectives: Vec<Fragment>,
    servers: Vec<Fragment>,
    inputs: Vec<Fragment>,
    stalls: Vec<Fragment>,
    waiting_ops: Vec<Fragment>,
    launches: Vec<Fragment>,
}

impl CpuLayers {
    /// Takes the threads, the inputs and the servers' spans out of `events`, and notes there when each step's CPU work ends.
    pub(super) fn take_from(events: &mut Events) -> Self {
        let served = std::mem::take(&mut events.servers.spans);
        for span in &served {
            let step = &mut events.steps[span.step];
            cover(&mut step.range, span.fragment.range());
            step.last_cpu_work = step.last_cpu_work.max(Some(span.fragment.end));
        }
        let (server_ops, transfers) =
            served.iter().map(|span| span.fragment).partition(|it| it.activity == Activity::Server);

        let inputs = union(events.inputs.drain(..), Activity::Input);
        let calls: Vec<_> = events.cpu_calls.iter().map(|event| event.call).collect();
        let collectives = union(events.threads.take_waits(&calls), Activity::Collective);
        let mut work = std::mem::take(&mut events.threads).into_ops(&inputs);
        note_last_ops(&work, &mut events.steps);
        let waiting_ops = work.extract_if(.., |op| op.activity == Activity::Host).collect();
        if !events.devices.is_empty() {
            work.iter_mut().for_each(|op| op.activity = Activity::Host);
        }
        Self {
            work: flatten(work),
            collectives,
            servers: overlay(flatten(server_ops), &flatten(transfers)),
            inputs,
            stalls: flatten(std::mem::take(&mut events.stalls)),
            waiting_ops: flatten(waiting_ops),
            launches: flatten(std::mem::take(&mut events.launch_calls)),
        }
    }

    /// The flat timeline of one device, or of the CPU if the worker has none.
    pub(super) fn lay(&mut self, device: Option<&DeviceEvents>) -> Vec<Fragment> {
        let work = match device {
            Some(_) => overlay(on_device(device, Activity::Compute), &on_device(device, Activity::Copy)),
            None => std::mem::take(&mut self.work),
        };
        let device_calls = device.into_iter().flat_map(|device| &device.calls).map(|event| event.call.range());
        let collectives = union(device_calls.chain(self.collectives.iter().map(Fragment::range)), Activity::Collective);
        let device_inputs = on_device(device, Activity::Input);
        let device_wrappers = on_device(device, Activity::Host);
        let above_the_cpu = stack(work, &[&collectives, &self.servers, &device_inputs, &self.inputs, &self.stalls]);
        stack(above_the_cpu, &[&device_wrappers, &self.work, &self.waiting_ops])
    }

    /// The flat lane of a CPU that feeds devices, whatever those do meanwhile.
    pub(super) fn lay_cpu(&self, syncs: &[DeviceSync]) -> Vec<Fragment> {
        let waits = union(syncs.iter().map(DeviceSync::wait), Activity::DeviceWait);
        let as_fragment = |sync: &DeviceSync| Fragment {
            node: sync.call_node,
            ..Fragment::new(sync.range.start, sync.range.end, Activity::Sync)
        };
        let syncs = flatten(syncs.iter().filter(|sync| sync.is_explicit).map(as_fragment).collect());
        let calls = stack(waits, &[&syncs, &self.work, &self.collectives]);
        stack(calls, &[&self.servers, &self.inputs, &self.stalls, &self.waiting_ops, &self.launches])
    }
}

/// The flat lane of a device alone, with its own `gaps`. It has holes where the device waits.
pub(super) fn lay_device(device: &DeviceEvents, gaps: &[Fragment]) -> Vec<Fragment> {
    let of = |activity| on_device(Some(device), activity);
    stack(of(Activity::Compute), &[&of(Activity::Copy), &of(Activity::Input), &of(Activity::Host), gaps])
}

fn on_device(device: Option<&DeviceEvents>, activity: Activity) -> Vec<Fragment> {
    let all = device.into_iter().flat_map(|device| &device.work).map(|work| work.fragment);
    flatten(all.filter(|fragment| fragment.activity == activity).collect())
}

fn stack(top: Vec<Fragment>, below: &[&[Fragment]]) -> Vec<Fragment> {
    below.iter().fold(top, |top, bottom| overlay(top, bottom))
}

/// An op's self time goes to the step that began last before it.
fn note_last_ops(ops: &[Fragment], steps: &mut [WorkerStep]) {
    let start_of = |id: StepId| Some((steps[id].range?.start, id));
    let mut starts: Vec<(HostTime, StepId)> = StepId::all(steps.len()).skip(1).filter_map(start_of).collect();
    starts.sort_unstable();
    for op in ops {
        let Some(&(_, id)) = starts[..starts.partition_point(|&(start, _)| start <= op.start)].last() else { continue };
        let step = &mut steps[id];
        if let Some(range) = step.range.filter(|range| op.start < range.end) {
            step.last_cpu_work = step.last_cpu_work.max(Some(op.end.min(range.end)));
        }
    }
}
