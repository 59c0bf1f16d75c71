//! One session of 100, 1,024 and 4,096 simulated agents against the real aggregator. It fails on a missed target.
//!
//! `cargo build --release --bins --example scale && target/release/examples/scale [HOSTS]...`

mod agent;
mod fleet;
mod job;
mod trial;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use trial::Figures;

/// The next three limits are for this many hosts.
const HOSTS: usize = 1024;
const MAX_SECONDS: f64 = 2.0;
const MAX_MB: f64 = 1000.0;
const MAX_FLOOD_MB: f64 = 2000.0;
/// Of the cost of one event, from that many hosts to the most.
const MAX_GROWTH: f64 = 1.3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let beside = std::env::current_exe()?.with_file_name("../fleetprof");
    let binary = std::env::var_os("FLEETPROF_BINARY").map_or(beside, PathBuf::from);
    let asked = std::env::args().skip(1).map(|hosts| hosts.parse()).collect::<Result<Vec<usize>, _>>()?;
    let (job, mut all, mut misses) = (job::Job::new(), Vec::<Figures>::new(), Vec::new());

    println!("hosts  events  merged s  diagnosed s  stored s  CPU s  merge MB  peak MB  journal MB  folder MB");
    let is_whole_run = asked.is_empty();
    for hosts in if is_whole_run { vec![100, HOSTS, 4 * HOSTS] } else { asked } {
        let it = trial::run(&binary, hosts, &job).await?;
        println!(
            "{hosts:5} {:6.1}M {:9.2} {:12.2} {:9.2} {:6.1} {:9.0} {:8.0} {:11.0} {:10.0}",
            it.events as f64 / 1e6,
            it.merged_s,
            it.diagnosed_s,
            it.stored_s,
            it.cpu_s,
            it.merge_mb,
            it.peak_mb,
            it.journal_mb,
            it.folder_mb
        );
        all.push(it);
    }
    println!("Nothing was lost, and every op's count and time is exact.");

    if let Some((few, many)) = all.iter().find(|it| it.hosts == HOSTS).zip(all.last()) {
        misses.extend((few.diagnosed_s > MAX_SECONDS).then(|| format!("{HOSTS} hosts took over {MAX_SECONDS} s")));
        misses.extend((few.peak_mb > MAX_MB).then(|| format!("{HOSTS} hosts took over {MAX_MB} MB")));
        let for_each_event = |it: &Figures| [it.cpu_s, it.peak_mb].map(|figure| figure / it.events as f64);
        for (index, what) in ["CPU time", "memory"].into_iter().enumerate() {
            let growth = for_each_event(many)[index] / for_each_event(few)[index];
            println!("From {HOSTS} to {} hosts, {what} for each event changes by {growth:.2}x.", many.hosts);
            misses.extend((growth > MAX_GROWTH).then(|| format!("{what} for each event grew over {MAX_GROWTH}x")));
        }
    }
    if is_whole_run {
        let peak_mb = trial::flood(&binary, HOSTS).await?;
        println!("With its disk full and {HOSTS} agents sending records of 1 MiB, it stops at {peak_mb:.0} MB.");
        misses.extend((peak_mb > MAX_FLOOD_MB).then(|| format!("a flood took over {MAX_FLOOD_MB} MB")));
    }
    ensure!(misses.is_empty(), "missed: {}", misses.join("; "));
    Ok(())
}
