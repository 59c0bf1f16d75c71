//! The profiler services of processes on this host.

use std::time::Duration;

use super::{Capture, Report, Tracer, Unavailable};
use crate::service;

pub struct ServiceTracer(pub Vec<String>);

impl Tracer for ServiceTracer {
    fn name(&self) -> &'static str {
        "service"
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
        let calls = addresses.iter().map(|address| service::trace(address, &capture.options, stopped()));
        let (mut reasons, mut traced) = (Vec::new(), false);
        for (index, (address, result)) in
            addresses.iter().zip(runtime.block_on(futures::future::join_all(calls))).enumerate()
        {
            match result {
                Ok(records) if records.iter().any(|record| !record.spans.rows.is_empty()) => {
                    records.into_iter().for_each(|record| capture.send_when_there_is_room(address, record));
                    traced = true;
                }
                Ok(_) => reasons.push(format!(
                    "The profiler service at {address} traced no op. Its process is idle, or stuck in a collective."
                )),
                // A session's address may only have been meant to pick this host.
                Err(why) if index >= self.0.len() => reasons.push(why),
                Err(why) => capture.outlet.send(address, fleetprof_common::Record::of_loss(why)),
            }
        }
        if traced {
            reasons.drain(..).for_each(|why| capture.outlet.send("", fleetprof_common::Record::of_loss(why)));
            if capture.plan.steps.is_some() {
                capture.end();
            }
        }
        Ok(Report { idle_reason: Some(reasons.join(" ")).filter(|reason| !reason.is_empty()) })
    }
}
