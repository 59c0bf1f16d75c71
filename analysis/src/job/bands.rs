//! What a worker was doing when, coarsely enough to draw.

use super::{Class, Job, fragments::within, transfers};

/// A stretch of time, and an index into some small set of kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Band {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) kind: u8,
}

/// Joins neighbours of one kind. Bands shorter than `grain` are first summed up to it, and take their commonest kind.
pub(crate) fn coarsen(bands: impl IntoIterator<Item = Band>, grain: i64) -> Vec<Band> {
    let (mut out, mut sums, mut open) = (Vec::<Band>::new(), [0i64; Class::ALL.len()], None::<Band>);
    let mut close = |open: &mut Option<Band>, sums: &mut [i64]| {
        let Some(mut band) = open.take() else { return };
        band.kind = (0..sums.len()).max_by_key(|&kind| sums[kind]).unwrap_or(0) as u8;
        sums.fill(0);
        let is_speck = 4 * (band.end - band.start) < grain;
        match out.last_mut().filter(|last| (last.kind == band.kind || is_speck) && band.start - last.end < grain) {
            Some(last) => last.end = band.end,
            None => out.push(band),
        }
    };
    for band in bands {
        if band.end - band.start >= grain || open.is_some_and(|open| band.start - open.start >= grain) {
            close(&mut open, &mut sums);
        }
        open.get_or_insert(band).end = band.end;
        sums[band.kind as usize] += band.end - band.start;
    }
    close(&mut open, &mut sums);
    out
}

impl Job<'_> {
    /// One worker's bands on the common clock, whose kinds index [`Parts`](super::Parts).
    pub(crate) fn bands(&self, at: usize) -> Vec<Band> {
        let (worker, offset, mut bands) = (&self.workers[at], self.offset_ns(at), Vec::new());
        let transfers = transfers(worker, &self.timings[at]);
        let mut add = |start: i64, end: i64, kind| {
            bands.extend((start < end).then(|| Band { start: start - offset, end: end - offset, kind }));
        };
        for (step, parts) in worker.steps.iter().zip(&self.parts[at]) {
            let [compute, input, transfer, wait, idle] = [0, 1, 2, 3, 4];
            let lead_is_input = 2 * (parts.0[input as usize] - step.sum(Class::Input)) >= step.sum(Class::Lead);
            for &Band { mut start, end, kind } in &step.bands {
                let part = match Class::ALL[kind as usize] {
                    Class::Compute => compute,
                    Class::Host if worker.device.is_none() => compute,
                    Class::Input => input,
                    Class::Lead if lead_is_input => input,
                    Class::Copy | Class::Fetch => transfer,
                    Class::Server => wait,
                    Class::Gap if step.is_untraced_wait(start.midpoint(end)) => wait,
                    Class::Host | Class::Lead | Class::Gap => idle,
                    Class::Collective => {
                        for moving in within(&transfers, start, end) {
                            add(start, moving.start, wait);
                            add(moving.start, moving.end, transfer);
                            start = moving.end;
                        }
                        wait
                    }
                };
                add(start, end, part);
            }
        }
        bands
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_bands_take_their_commonest_kind_and_long_ones_stay() {
        let bands = |all: &[(i64, i64, u8)]| {
            all.iter().map(|&(start, end, kind)| Band { start, end, kind }).collect::<Vec<_>>()
        };
        let fine = bands(&[(0, 1, 1), (1, 5, 0), (5, 6, 1), (6, 10, 0), (10, 50, 2), (50, 53, 1), (90, 120, 1)]);
        assert_eq!(coarsen(fine, 10), bands(&[(0, 10, 0), (10, 50, 2), (50, 53, 1), (90, 120, 1)]));
    }
}
