//! What a timeline was doing when, coarsely enough to draw.

use super::parts::Part;

/// A band that is shorter than the grain over this is too thin to see, and joins the one before it.
const SPECKS_IN_A_GRAIN: i64 = 4;

/// A stretch of time of one kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Band<K = Part> {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) kind: K,
}

impl<K> Band<K> {
    fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

struct Coarsener<K> {
    grain_ns: i64,
    /// The short bands since the last one that was closed, as one.
    open: Option<Band<K>>,
    /// The time of each kind in it.
    totals_ns: Vec<(K, i64)>,
    closed: Vec<Band<K>>,
}

impl<K: Copy + Ord> Coarsener<K> {
    fn add(&mut self, band: Band<K>) {
        let is_full = self.open.is_some_and(|open| band.start_ns - open.start_ns >= self.grain_ns);
        if is_full || band.duration_ns() >= self.grain_ns {
            self.close();
        }
        self.open.get_or_insert(band).end_ns = band.end_ns;
        match self.totals_ns.iter_mut().find(|(kind, _)| *kind == band.kind) {
            Some((_, total_ns)) => *total_ns += band.duration_ns(),
            None => self.totals_ns.push((band.kind, band.duration_ns())),
        }
    }

    fn close(&mut self) {
        let commonest = self.totals_ns.drain(..).max_by_key(|&(kind, total_ns)| (total_ns, kind));
        let (Some(band), Some((kind, _))) = (self.open.take(), commonest) else { return };
        let is_speck = band.duration_ns().saturating_mul(SPECKS_IN_A_GRAIN) < self.grain_ns;
        match self.closed.last_mut() {
            Some(last) if (last.kind == kind || is_speck) && band.start_ns - last.end_ns < self.grain_ns => {
                last.end_ns = band.end_ns;
            }
            _ => self.closed.push(Band { kind, ..band }),
        }
    }
}

/// Joins neighbours of one kind. Bands shorter than the grain are first summed up to it, and take their commonest kind.
pub(crate) fn coarsen<K: Copy + Ord>(bands: impl IntoIterator<Item = Band<K>>, grain_ns: i64) -> Vec<Band<K>> {
    let mut coarsener = Coarsener { grain_ns, open: None, totals_ns: Vec::new(), closed: Vec::new() };
    bands.into_iter().for_each(|band| coarsener.add(band));
    coarsener.close();
    coarsener.closed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_bands_take_their_commonest_kind_and_long_ones_stay() {
        let bands = |all: &[(i64, i64, char)]| -> Vec<Band<char>> {
            all.iter().map(|&(start_ns, end_ns, kind)| Band { start_ns, end_ns, kind }).collect()
        };
        let fine =
            bands(&[(0, 1, 'b'), (1, 5, 'a'), (5, 6, 'b'), (6, 10, 'a'), (10, 50, 'c'), (50, 53, 'b'), (90, 120, 'b')]);
        assert_eq!(coarsen(fine, 10), bands(&[(0, 10, 'a'), (10, 50, 'c'), (50, 53, 'b'), (90, 120, 'b')]));
    }
}
