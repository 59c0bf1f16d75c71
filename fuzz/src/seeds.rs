//! A target's first inputs: its own examples, and the reference captures cut down to a size that runs quickly.

use std::{collections::BTreeMap, fs, io::Read, path::Path};

use fleetprof_files::content::{self, Format};
use fleetprof_proto::wire::{Value, fields, put_bytes, put_int};

use crate::targets::{SEPARATOR, Target};

const KEPT_EVENTS: usize = 20;

/// Keeps the first `most` values of each field, down to `depth` messages.
fn thin(message: &[u8], most: usize, depth: usize) -> Vec<u8> {
    let Some(parsed) = fields(message).collect::<Result<Vec<_>, _>>().ok().filter(|_| depth > 0) else {
        return message.into();
    };
    let (mut out, mut seen) = (Vec::new(), BTreeMap::new());
    for (number, value) in parsed {
        match value {
            _ if *seen.entry(number).and_modify(|count| *count += 1).or_insert(0) >= most => {}
            Value::Bytes(bytes) => put_bytes(&mut out, number, &thin(bytes, most, depth - 1)),
            Value::Varint(value) => put_int(&mut out, number, value as i64),
            _ => {}
        }
    }
    out
}

/// Keeps the first steps and collectives, and a sample of the other events.
fn thin_trace(path: &Path) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    content::open_text(path).ok()?.read_to_end(&mut text).ok()?;
    let mut trace: serde_json::Value = serde_json::from_slice(&text).ok()?;
    let events = trace.get_mut("traceEvents")?.as_array_mut()?;
    let (stride, mut index, mut special) = (events.len() / KEPT_EVENTS + 1, 0, 0);
    events.retain(|event| {
        let name = event["name"].as_str().unwrap_or_default();
        let is_special = ["ProfilerStep", "gloo:", "nccl"].iter().any(|start| name.starts_with(start));
        (index, special) = (index + 1, special + usize::from(is_special));
        index % stride == 0 || (is_special && special <= KEPT_EVENTS / 2)
    });
    serde_json::to_vec(&trace).ok()
}

fn cut_down(path: &Path, format: Format) -> Option<Vec<u8>> {
    if format == Format::Kineto {
        return thin_trace(path);
    }
    let mut bytes = Vec::new();
    content::read_message(path, format, &mut bytes).ok()?;
    Some(thin(&bytes, if format == Format::XSpace { 40 } else { 12 }, 3))
}

/// One seed for each folder, from its first two files of each format that the target takes.
fn gather(folder: &Path, target: &Target, seeds: &mut Vec<Vec<u8>>) {
    let mut paths: Vec<_> = fs::read_dir(folder).expect("the captures").map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().filter(|path| path.is_dir()).for_each(|path| gather(path, target, seeds));
    let of = |format: Format| {
        let files = paths.iter().filter(move |path| content::detect(path).is_ok_and(|found| found == Some(format)));
        files.take(2).filter_map(move |path| cut_down(path, format))
    };
    let parts: Vec<_> = target.formats.iter().copied().flat_map(of).collect();
    seeds.extend((!parts.is_empty()).then(|| parts.join(SEPARATOR)));
}

pub(crate) fn write(target: &Target, captures: &Path, corpus: &Path) {
    let mut seeds = (target.examples)();
    gather(captures, target, &mut seeds);
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus folder");
    }
}
