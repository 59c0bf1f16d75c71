//! The profiler services of processes on this host.

use std::time::Duration;

use fleetprof_common::Plan;

use super::{Capture, Report, Tracer, Unavailable};
use crate::{
    DialList,
    service::{self, Call, Order},
};

pub struct ServiceTracer(pub Vec<String>);

impl Tracer for ServiceTracer {
    fn name(&self) -> &'static str {
        "service"
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn has_source(&self, plan: &Plan) -> bool {
        !self.0.is_empty() || !plan.service_ports.is_empty()
    }

    fn check(&self) -> Result<(), Unavailable> {
        if self.0.is_empty() {
            Err(Unavailable::Disabled("no profiler service is named: see --profiler-service".into()))
        } else {
            Ok(())
        }
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        let port_of = |address: &String| fleetprof_common::names::host_and_port(address).map(|(_, port)| port);
        let asked =
            capture.plan.service_ports.iter().filter(|&&port| !self.0.iter().any(|own| port_of(own) == Some(port)));
        let addresses: Vec<String> =
            self.0.iter().cloned().chain(asked.map(|port| format!("localhost:{port}"))).collect();
        if addresses.is_empty() {
            self.check()?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| Unavailable::Failed(error.to_string()))?;
        if !capture.arm(self.name()) {
            return Ok(Report::default());
        }
        let stopped = async || {
            while !capture.is_ended() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // The operator named the first ones, and a peer the rest.
        let anywhere = DialList::default();
        let calls = addresses.iter().enumerate().map(|(index, address)| {
            let is_own = index < self.0.len();
            Call { address, allowed: if is_own { &anywhere } else { &capture.dial }, must_answer: is_own }
        });
        let order = Order { plan: &capture.plan, options: &capture.options, activities: &capture.activities };
        let traced = runtime.block_on(service::trace_all(calls.collect(), &order, stopped));
        for (worker, record) in traced.records {
            capture.send_when_there_is_room(worker, record);
        }
        if traced.has_ops && capture.plan.steps.is_some() {
            capture.end();
        }
        Ok(Report { idle_reasons: traced.idle_reasons, ..Report::default() })
    }
}
