//! A timeline as Perfetto's protobuf.

use std::{
    io::{self, Write},
    mem,
};

use fleetprof_common::{Caveat, CommonTime};
use fleetprof_proto::perfetto::{
    ProcessDescriptor, Trace, TracePacket, TrackDescriptor, TrackEvent, track_event::Type,
};
use prost::Message;

use super::{
    process::{Process, category},
    timeline::TimelineWriter,
};
use crate::tracks::Track;

pub(super) struct PerfettoWriter<W> {
    out: W,
    /// Holds the one packet that is being written. Encoded traces, one after the other, are one trace.
    trace: Trace,
    encoded: Vec<u8>,
}

fn packet_of(process: &Process) -> TracePacket {
    TracePacket { trusted_packet_sequence_id: process.pid, ..TracePacket::default() }
}

impl<W: Write> PerfettoWriter<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, trace: Trace { packet: vec![TracePacket::default()] }, encoded: Vec::new() }
    }

    /// The packet is only borrowed, so that its strings serve the next slice too.
    fn write(&mut self, packet: &mut TracePacket) -> io::Result<()> {
        self.encoded.clear();
        mem::swap(&mut self.trace.packet[0], packet);
        self.trace.encode(&mut self.encoded)?;
        mem::swap(&mut self.trace.packet[0], packet);
        self.out.write_all(&self.encoded)
    }

    fn write_at(&mut self, time: CommonTime, packet: &mut TracePacket) -> io::Result<()> {
        packet.timestamp = time.unix_ns().max(0) as u64;
        self.write(packet)
    }

    fn describe(&mut self, process: &Process, track: TrackDescriptor) -> io::Result<()> {
        self.write(&mut TracePacket { track_descriptor: Some(track), ..packet_of(process) })
    }

    fn write_slices(&mut self, process: &Process, track: &Track, track_uuid: u64) -> io::Result<()> {
        let packet = |kind: Type| TracePacket {
            track_event: Some(TrackEvent { r#type: kind.into(), track_uuid, ..TrackEvent::default() }),
            ..packet_of(process)
        };
        let mut begin = packet(Type::SliceBegin);
        let mut end = packet(Type::SliceEnd);
        let mut open_ends: Vec<CommonTime> = Vec::new();
        for slice in &track.slices {
            while let Some(time) = open_ends.pop_if(|end| *end <= slice.start) {
                self.write_at(time, &mut end)?;
            }
            open_ends.push(slice.end);
            let event = begin.track_event.get_or_insert_default();
            process.name_of(slice).clone_into(&mut event.name);
            event.categories.resize(1, String::new());
            category(slice.kind).clone_into(&mut event.categories[0]);
            event.flow_ids.clear();
            event.flow_ids.extend(process.arrow_at(track, slice));
            self.write_at(slice.start, &mut begin)?;
        }
        open_ends.into_iter().rev().try_for_each(|time| self.write_at(time, &mut end))
    }
}

impl<W: Write> TimelineWriter for PerfettoWriter<W> {
    fn add(&mut self, process: &Process) -> io::Result<()> {
        let process_uuid = process.unique_id(0);
        let about = ProcessDescriptor { pid: process.pid as i32, process_name: process.name.clone() };
        self.describe(process, TrackDescriptor { uuid: process_uuid, process: Some(about), ..Default::default() })?;

        let mut last_uuid = process_uuid;
        let mut add_track = |writer: &mut Self, name: String, parent_uuid: u64| {
            last_uuid += 1;
            writer.describe(process, TrackDescriptor { uuid: last_uuid, name, parent_uuid, process: None })?;
            io::Result::Ok(last_uuid)
        };
        // Each device's tracks lie in a group of their own.
        for tracks in process.tracks.chunk_by(|a, b| a.device == b.device) {
            let group_uuid = match tracks[0].device {
                Some(device) => add_track(self, process.worker.devices[device].name(), process_uuid)?,
                None => process_uuid,
            };
            for track in tracks {
                let track_uuid = add_track(self, track.name.clone(), group_uuid)?;
                self.write_slices(process, track, track_uuid)?;
            }
        }
        Ok(())
    }

    fn finish(mut self, _: &[Caveat]) -> io::Result<()> {
        self.out.flush()
    }
}
