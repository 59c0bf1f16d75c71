"""Our protobuf timeline, read with Perfetto's own schema."""

import json
from collections import Counter, defaultdict

import pytest
from conftest import SHARED, run
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def slices(trace):
    """The name and duration of each, as a viewer pairs begins and ends."""
    tracks, names, stacks, found = set(), {}, defaultdict(list), Counter()
    for packet in trace.packet:
        names.update({it.iid: it.name for it in packet.interned_data.event_names})
        if packet.HasField("track_descriptor"):
            tracks.add(packet.track_descriptor.uuid)
        event = packet.track_event
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert event.track_uuid in tracks
            stacks[event.track_uuid].append((event.name or names[event.name_iid], packet.timestamp))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            name, start = stacks[event.track_uuid].pop()
            found[name, packet.timestamp - start] += 1
    assert not any(stacks.values())
    return found


@pytest.mark.parametrize("case", ["kineto/slow_op", "public/hta/nccl_ddp_with_args"])
def test_it_is_valid_and_holds_the_spans_of_the_json(case, tmp_path):
    run("merge", SHARED / "corpus" / case, "--out", tmp_path / "profile")
    for kind in ("perfetto", "chrome"):
        run("export", tmp_path / "profile", "--to", kind, "--out", tmp_path / kind)
    trace = Trace.FromString((tmp_path / "perfetto").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    events = [event for event in json.loads((tmp_path / "chrome").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(events) > 1000
    assert slices(trace) == Counter((event["name"], round(event["dur"] * 1000)) for event in events)
