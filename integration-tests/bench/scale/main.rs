//! One session of 100, 1,000 and 1,024 simulated agents against the real aggregator. It fails on a missed target.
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

const MAX_SECONDS: f64 = 10.0;
const MAX_MB: f64 = 2000.0;
const MAX_GROWTH: f64 = 1.3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let beside = std::env::current_exe()?.with_file_name("../fleetprof");
    let binary = std::env::var_os("FLEETPROF_BINARY").map_or(beside, PathBuf::from);
    let asked = std::env::args().skip(1).map(|hosts| hosts.parse()).collect::<Result<Vec<usize>, _>>()?;
    let (job, mut all, mut misses) = (job::Job::new(), Vec::<Figures>::new(), Vec::new());

    println!("hosts  events  stored s  +top s  CPU s (ingest, merge, top)  peak MB  journal MB  folder MB");
    for hosts in if asked.is_empty() { vec![100, 1000, 1024] } else { asked } {
        let it = trial::run(&binary, hosts, &job).await?;
        let [ingest, merge, top] = it.cpu_s;
        println!(
            "{hosts:5} {:6.1}M {:9.2} {:7.2} {ingest:13.2} {merge:6.2} {top:6.2} {:8.0} {:11.0} {:10.0}",
            it.events as f64 / 1e6,
            it.stored_s,
            it.answered_s,
            it.peak_mb,
            it.journal_mb,
            it.folder_mb
        );
        misses.extend((it.answered_s > MAX_SECONDS).then(|| format!("{hosts} hosts took over {MAX_SECONDS} s")));
        misses.extend((it.peak_mb > MAX_MB).then(|| format!("{hosts} hosts took over {MAX_MB} MB")));
        all.push(it);
    }
    println!("Nothing was lost, and every op's count and time is exact.");

    if let [Some(few), Some(many)] = [100, 1000].map(|hosts| all.iter().find(|it| it.hosts == hosts)) {
        let for_each_event = |it: &Figures| {
            [it.answered_s, it.cpu_s.iter().sum(), it.peak_mb].map(|figure: f64| figure / it.events as f64)
        };
        for (index, what) in ["time", "CPU time", "memory"].into_iter().enumerate() {
            let growth = for_each_event(many)[index] / for_each_event(few)[index];
            println!("From 100 to 1,000 hosts, {what} for each event changes by {growth:.2}x.");
            misses.extend((growth > MAX_GROWTH).then(|| format!("{what} for each event grew over {MAX_GROWTH}x")));
        }
    }
    if let Some(hosts) = all.last().map(|it| it.hosts) {
        let peak_mb = trial::flood(&binary, hosts).await?;
        println!("With its disk full and {hosts} agents sending records of 1 MiB, it stops at {peak_mb:.0} MB.");
        misses.extend((peak_mb > MAX_MB).then(|| format!("a flood took over {MAX_MB} MB")));
    }
    ensure!(misses.is_empty(), "missed: {}", misses.join("; "));
    Ok(())
}
