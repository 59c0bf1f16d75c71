//! Instants that depend on each other. Each comes as early as all its edges allow.

use fleetprof_common::{CommonTime, TimelineId, collectives::CallRef};

use crate::model::action::SyncId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point(u32);

impl Point {
    /// The instant 0, from which all others count.
    pub(super) const ORIGIN: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What lies between the two ends of an edge.
#[derive(Debug, Clone, Copy)]
pub(super) enum Cost {
    Delay {
        ns: f64,
    },
    /// How much later than the first member one began.
    LateBegin {
        ns: f64,
    },
    Work {
        piece: u32,
    },
    Sync {
        member: TimelineId,
        sync: SyncId,
    },
    /// From the call's own start, or from the last member's.
    Transfer {
        call: CallRef,
        after_members: bool,
    },
}

impl Cost {
    pub(super) const NONE: Self = Self::Delay { ns: 0.0 };
}

#[derive(Debug, Clone, Copy)]
struct Edge {
    from: Point,
    to: Point,
    cost: Cost,
}

pub(super) struct GraphBuilder {
    /// By point: about when it was measured.
    measured: Vec<CommonTime>,
    edges: Vec<Edge>,
}

pub(super) struct Graph {
    points: usize,
    /// Each comes after all that lead to its start.
    edges: Vec<Edge>,
}

impl GraphBuilder {
    pub(super) fn new() -> Self {
        Self { measured: vec![CommonTime::default()], edges: Vec::new() }
    }

    pub(super) fn point(&mut self, measured: CommonTime) -> Point {
        self.measured.push(measured);
        Point(self.measured.len() as u32 - 1)
    }

    pub(super) fn edge(&mut self, from: Point, to: Point, cost: Cost) {
        self.edges.push(Edge { from, to, cost });
    }

    /// A new point with one edge.
    pub(super) fn after(&mut self, from: Point, cost: Cost, measured: CommonTime) -> Point {
        let to = self.point(measured);
        self.edge(from, to, cost);
        to
    }

    /// A wrong match of calls can make points wait for each other in a circle. The one that was measured first then
    /// goes on, and loses the edges that it still waited for.
    pub(super) fn finish(mut self) -> Graph {
        let points = self.measured.len();
        self.edges.sort_by_key(|edge| edge.from);
        // By point: where its edges begin, and how many that lead to it are not yet in order.
        let mut firsts = vec![0; points + 1];
        let mut pending = vec![0u32; points];
        for edge in &self.edges {
            firsts[edge.from.index() + 1] += 1;
            pending[edge.to.index()] += 1;
        }
        (0..points).for_each(|point| firsts[point + 1] += firsts[point]);

        let mut ready: Vec<usize> = (0..points).filter(|&point| pending[point] == 0).collect();
        let mut stuck: Option<Vec<usize>> = None;
        let mut edges = Vec::with_capacity(self.edges.len());
        loop {
            while let Some(point) = ready.pop() {
                for &edge in &self.edges[firsts[point]..firsts[point + 1]] {
                    let to = edge.to.index();
                    if pending[to] > 0 {
                        edges.push(edge);
                        pending[to] -= 1;
                        ready.extend((pending[to] == 0).then_some(to));
                    }
                }
            }
            let latest_first = stuck.get_or_insert_with(|| {
                let mut stuck: Vec<usize> = (0..points).filter(|&point| pending[point] > 0).collect();
                stuck.sort_unstable_by_key(|&point| std::cmp::Reverse((self.measured[point], point)));
                stuck
            });
            let Some(earliest) = std::iter::from_fn(|| latest_first.pop()).find(|&point| pending[point] > 0) else {
                return Graph { points, edges };
            };
            pending[earliest] = 0;
            ready.push(earliest);
        }
    }
}

impl Graph {
    /// By point, in nanoseconds. An edge whose cost is None is left out, and a point that no edge leads to from the
    /// origin holds nothing up.
    pub(super) fn times(&self, cost_ns: impl Fn(Cost) -> Option<f64>) -> Vec<f64> {
        let mut times = vec![f64::NEG_INFINITY; self.points];
        times[Point::ORIGIN.index()] = 0.0;
        for edge in &self.edges {
            if let Some(ns) = cost_ns(edge.cost) {
                times[edge.to.index()] = times[edge.to.index()].max(times[edge.from.index()] + ns);
            }
        }
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(cost: Cost) -> Option<f64> {
        match cost {
            Cost::Delay { ns } => Some(ns),
            _ => None,
        }
    }

    #[test]
    fn a_point_waits_for_its_latest_edge() {
        let mut builder = GraphBuilder::new();
        let at = CommonTime::from_unix_ns;
        let join = builder.point(at(9));
        let quick = builder.after(Point::ORIGIN, Cost::Delay { ns: 2.0 }, at(2));
        let slow = builder.after(Point::ORIGIN, Cost::Delay { ns: 7.0 }, at(7));
        builder.edge(quick, join, Cost::Delay { ns: 4.0 });
        builder.edge(slow, join, Cost::Delay { ns: 2.0 });
        builder.edge(slow, join, Cost::LateBegin { ns: 100.0 });
        assert_eq!(builder.finish().times(delays)[join.index()], 9.0);
    }

    #[test]
    fn a_circle_is_cut_at_its_earliest_point() {
        let mut builder = GraphBuilder::new();
        let at = CommonTime::from_unix_ns;
        let later = builder.point(at(5));
        let earlier = builder.after(Point::ORIGIN, Cost::Delay { ns: 1.0 }, at(1));
        builder.edge(earlier, later, Cost::Delay { ns: 4.0 });
        builder.edge(later, earlier, Cost::Delay { ns: 50.0 });
        let times = builder.finish().times(delays);
        assert_eq!([times[earlier.index()], times[later.index()]], [1.0, 5.0]);
    }
}
