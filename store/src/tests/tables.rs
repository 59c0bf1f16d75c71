use std::fs::{self, File};

use arrow_array::{Array, RecordBatch, cast::AsArray, types::Int64Type};
use fleetprof_common::{CollectiveKind, Counts, Kind, LaneKind, Span, Spans};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::support::*;
use crate::{Manifest, Profile, is_session_entry};

#[test]
fn a_workers_tables_come_back_whole() {
    let folder = stored(&[]);
    let profile = Profile::open(folder.path()).unwrap();
    assert_eq!(format!("{:?}", profile.workers), format!("{:?}", [worker()]));
    assert_eq!(profile.frames, frames());
    assert_eq!(profile.counters().unwrap(), counters());
}

#[test]
fn another_reader_sees_names_nulls_and_ids_that_join() {
    let mut spans = Spans::default();
    spans.rows.push(Span { kind: Kind::Collective, ..Span::default() });
    let folder = stored(&[spans]);
    let read = |path: &str| -> RecordBatch {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path().join(path)).unwrap()).unwrap();
        reader.build().unwrap().next().unwrap().unwrap()
    };
    let first = |table: &RecordBatch, column: &str| table[column].as_primitive::<Int64Type>().value(0);
    let events = read("events/host=a/worker-00007-0000.parquet");
    let calls = read("collective_calls/host=a/worker-00007-0000.parquet");
    assert_eq!(events["kind"].as_string::<i32>().value(0), "collective");
    assert_eq!(calls["collective"].as_string::<i32>().value(0), "unknown");
    assert!(["step_id", "lane", "start_ns", "parent"].iter().all(|&column| events[column].is_null(0)));
    assert!(["group_id", "sequence", "peer"].iter().all(|&column| calls[column].is_null(0)));
    assert_eq!(first(&events, "node"), i64::from(TABLE_KEY) << 32);
    assert_eq!(first(&events, "node"), first(&read("nodes.parquet"), "node"));
    assert_eq!(first(&events, "event"), first(&calls, "event"));
    assert_eq!(first(&events, "worker"), first(&read("workers.parquet"), "worker"));
}

#[test]
fn the_manual_names_every_table_column_and_value() {
    let manual = include_str!("../../../docs/format.md");
    let folder = stored(&[]);
    let files = Manifest::read(folder.path()).unwrap().files;
    assert_eq!(files.len(), 15, "every table has a file, even with no rows");
    for file in files {
        let table = file.path.split(['/', '.']).next().unwrap();
        let section = manual.split("\n### ").find(|section| section.starts_with(&format!("{table}\n")));
        let section = section.unwrap_or_else(|| panic!("no section on {table}"));
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path().join(&file.path)).unwrap());
        for field in reader.unwrap().schema().fields().iter().filter(|field| field.name() != "worker") {
            assert!(section.contains(&format!("`{}`", field.name())), "{table}.{}", field.name());
        }
    }
    let names = (Kind::ALL.iter().map(|it| it.name()))
        .chain(Counts::ALL.iter().map(|it| it.name()))
        .chain(LaneKind::ALL.iter().map(|it| it.name()))
        .chain(CollectiveKind::ALL.iter().map(|it| it.name()));
    names.for_each(|name| assert!(manual.contains(&format!("`{name}`")), "{name}"));
}

#[test]
fn all_that_a_merge_writes_is_known_as_such() {
    let folder = stored(&[varied(0..3)]);
    for entry in fs::read_dir(folder.path()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(is_session_entry(&name), "{name}");
    }
    assert!(!is_session_entry("journal") && !is_session_entry("notes.txt"));
}
