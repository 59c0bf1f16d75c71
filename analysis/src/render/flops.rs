//! `top --by` and a diagnosis's utilization as text.

use fleetprof_common::phrase;

use super::table::{or_dash, table, time};
use crate::{
    answers::top_by::{Grouping, TopByAnswer},
    op_table::Processor,
    short_names,
    utilization::Utilization,
};

pub fn top_by(answer: &TopByAnswer) -> String {
    let whole_names = answer.ops.iter().map(|row| row.name.as_str());
    let names = match answer.by {
        Grouping::Op => short_names::of_all(whole_names),
        // A module's path says most at its end.
        Grouping::Module | Grouping::Category => whole_names.map(String::from).collect(),
    };
    let rows = answer.ops.iter().zip(names).map(|(row, name)| {
        let figures = &row.figures;
        vec![
            name,
            row.count.to_string(),
            time(figures.device_ns),
            phrase::percent(figures.device_ns as f64, answer.all.device_ns as f64),
            or_dash(figures.flops.map(|count| flops(count as f64))),
            or_dash(figures.flops_per_s.map(|rate| flops(rate) + "/s")),
            or_dash(figures.peak_share.map(percent)),
            or_dash(figures.flops.and(figures.covered).map(percent)),
        ]
    });
    let (time_heading, work) = match answer.on {
        Processor::Device => ("DEVICE", "kernel"),
        Processor::Cpu => ("CPU", "ops'"),
    };
    let name_heading = answer.by.name().to_uppercase();
    let mut text =
        table(&[&name_heading, "COUNT", time_heading, "OF ALL", "FLOPS", "RATE", "OF PEAK", "COVERED"], rows);
    if answer.ops_left_out > 0 {
        text += &format!("... and {} more; --limit 0 shows all\n", answer.ops_left_out);
    }
    text + &match answer.all.flops.and(answer.all.covered) {
        Some(covered) => format!("Flops are known for {} of the {work} time.\n", percent(covered)),
        None => "No flops are known. They need ops with their shapes, or the compiler's own counts.\n".into(),
    }
}

/// None if too few flops are known to say anything.
pub(super) fn utilization(utilization: &Utilization) -> Option<String> {
    let rate = flops(utilization.flops_per_s?);
    let covered = percent(utilization.covered?);
    let Some((mfu, peak)) = utilization.mfu.zip(utilization.peak_flops_per_s) else {
        let line =
            format!("Flops: {rate}/s, from {covered} of the computing time. With no known peak, there is no MFU.");
        return Some(line).filter(|_| !utilization.is_lower_bound);
    };
    let at_least = if utilization.is_lower_bound { "at least " } else { "" };
    Some(format!(
        "MFU: {at_least}{} ({rate}/s of a device's {}/s; flops are known for {covered} of the kernel time).",
        percent(mfu),
        flops(peak)
    ))
}

/// A small share gets a decimal.
fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), 100.0 * share)
}

/// As three digits and a decimal unit.
fn flops(count: f64) -> String {
    let units = [(1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let Some((scale, prefix)) = units.into_iter().find(|(scale, _)| count >= 0.9995 * scale) else {
        return format!("{count:.0} FLOP");
    };
    let value = count / scale;
    format!("{value:.*} {prefix}FLOP", usize::from(value < 99.95) + usize::from(value < 9.995))
}
