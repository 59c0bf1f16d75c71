//! An aggregator that takes over what another has saved.

use fleetprof_proto::v1::SavedAlerts;

use super::*;

impl Simulation {
    fn restart(&mut self) {
        let earlier = std::mem::replace(&mut self.watch, Watch::new(Duration::from_secs(8)));
        let now = self.began + Duration::from_secs(self.seconds as u64);
        self.watch.inherit(SavedAlerts { alerts: earlier.alerts() }, earlier.saved_steps(), now);
    }

    fn ids(&self) -> Vec<u64> {
        self.watch.alerts().iter().map(|alert| alert.id).collect()
    }
}

#[test]
fn an_alert_that_still_holds_keeps_its_id_and_is_not_raised_again() {
    let mut job = trained(3);
    job.train(100, |_, _| 200.0);
    job.restart();
    let mut changes = job.watch.follow().1;
    job.train(60, |_, _| 200.0);
    assert_eq!((job.alerts(true), job.ids()), (vec![(Kind::Slowdown, vec![])], vec![1]));
    assert!(changes.try_recv().is_err());

    job.train(10, |_, _| 100.0);
    job.train(10, |rank, _| if rank == 1 { 300.0 } else { 100.0 });
    assert_eq!(job.ids(), [1, 2]);
}

#[test]
fn a_hang_that_ended_meanwhile_clears_as_a_stall() {
    let mut job = trained(3);
    job.stand(10, |rank, beat| beat.waiting_ns = rank as i64 * beat.open_ns);
    job.restart();
    assert_eq!(job.alerts(true), [(Kind::Hang, vec![0])]);
    job.train(31, |_, _| 100.0);
    assert_eq!((job.alerts(true), job.alerts(false)), (vec![], vec![(Kind::Stall, vec![])]));
}
