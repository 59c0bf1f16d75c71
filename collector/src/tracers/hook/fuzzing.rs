//! The hook's parsers without a socket, for the fuzzer and the property test.

use std::io;

use fleetprof_common::Caveat;

use super::{
    heartbeats::Heartbeats,
    protocol::{self, Event},
};
use crate::{kineto, recorder::Recorder, timeline::StepHints};

/// Returns how many frames were read.
pub fn fuzz_hook_frames(mut stream: &[u8]) -> usize {
    let mut payload = Vec::new();
    let mut heartbeats = Heartbeats::default();
    let mut frames = 0;
    while let Ok(frame) = protocol::read(&mut stream, &mut payload) {
        frames += 1;
        match frame.event {
            Event::Hello(hello) => drop((hello.name(), hello.rank_in_job(), hello.devices().count())),
            Event::Loss(note) | Event::Caveat(note) => drop(Caveat::from(note).to_string()),
            Event::Beat => drop((heartbeats.add(&payload), heartbeats.take(None))),
            Event::Kineto { steps } | Event::Xspace { steps } => {
                let mut recorder = Recorder::default();
                let text = fleetprof_files::compression::decompressed(&payload[..]).unwrap_or(Box::new(io::empty()));
                let trace = kineto::read(text, 0, &Default::default(), "The trace", &mut recorder);
                trace.send(
                    &StepHints { markers: steps.iter().map(|step| step.marker).collect(), most: None },
                    &mut recorder,
                    &mut drop,
                );
            }
            _ => {}
        }
    }
    frames
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn frames([a, b, c, d]: [i64; 4]) -> [Vec<u8>; 3] {
        let marker = json!({"number": a, "from_job": true, "start_ns": b, "end_ns": c});
        [
            (json!({"type": "hello", "rank": a, "task": format!("worker-{b}")}), json!(null)),
            (json!({"type": "beat"}), json!({"steps": [[a, 1, b, c, d, a]], "dropped": d as u64})),
            (json!({"type": "kineto", "steps": [marker]}), json!([{"ph": "X", "ts": d / 1000, "dur": 1}])),
        ]
        .map(|(header, payload)| {
            let parts = [header.to_string(), payload.to_string()];
            let lengths = parts.each_ref().map(|part| (part.len() as u32).to_le_bytes());
            [lengths.as_flattened(), parts.concat().as_bytes()].concat()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn frames_before_any_damage_are_read(numbers: [i64; 4], place: Index, byte: u8) {
            let (frames, mut stream) = (frames(numbers), frames(numbers).concat());
            let at = place.index(stream.len());
            let whole = (1..=3).filter(|&count| frames[..count].concat().len() <= at).count();
            prop_assert_eq!([fuzz_hook_frames(&stream), fuzz_hook_frames(&stream[..at])], [3, whole]);
            stream[at] = byte;
            prop_assert!(fuzz_hook_frames(&stream) >= whole);
        }
    }
}
