use std::{fs, iter::repeat_n};

use fleetprof_common::{Field, Span, Spans};
use proptest::{collection::vec, prelude::*};

use super::support::*;
use crate::Manifest;

/// Most cells are 0, as in real spans, so that a span often has no row in a side table.
fn any_spans() -> impl Strategy<Value = Spans> {
    let cell = prop_oneof![6 => Just(0), 1 => 0..20i64, 1 => any::<i64>()];
    let details = prop_oneof![3 => Just(Vec::new()), 1 => vec(any::<u8>(), 0..30)];
    vec((vec(cell, Field::INTEGERS.len()), details.clone(), details), 0..200).prop_map(|rows| {
        let mut spans = Spans::default();
        for (cells, outputs, allocations) in rows {
            let mut span = [Span::default()];
            for (&field, cell) in Field::INTEGERS.iter().zip(cells) {
                use Field::*;
                let is_id = matches!(field, Node | Step | Lane | Label | Shapes | InputTypes | Group | ElementType);
                field.set(&mut span, &[if is_id { cell.rem_euclid(ENTRIES as i64) } else { cell }]);
            }
            span[0].bound_times();
            spans.push(span[0], &outputs, &allocations);
        }
        spans
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn any_spans_come_back_whole_and_field_by_field(batches in vec(any_spans(), 0..3), field in prop::sample::select(Field::INTEGERS)) {
        let folder = stored(&batches);
        let written: Vec<WholeSpan> = batches.iter().flat_map(whole).collect();
        prop_assert_eq!(&scanned(folder.path(), None, None).unwrap(), &written);

        let cells = |spans: &[WholeSpan]| {
            let mut cells = Vec::new();
            spans.iter().for_each(|whole| field.get(&[whole.span], &mut cells));
            cells
        };
        prop_assert_eq!(cells(&scanned(folder.path(), Some(&[field]), None).unwrap()), cells(&written));
    }
}

#[test]
fn unwanted_steps_are_skipped_across_row_groups_and_files_and_side_rows_stay_with_their_events() {
    let steps = [(1, 3_000), (0, 10), (2, 400_000), (3, 5), (4, 140_000), (5, 2_000), (0, 1)];
    let spans = varied(steps.into_iter().flat_map(|(step, count)| repeat_n(step, count)));
    let written: Vec<WholeSpan> = whole(&spans).collect();
    let folder = stored(&[spans]);
    let files = Manifest::read(folder.path()).unwrap().files;
    assert_eq!(files.iter().filter(|file| file.path.starts_with("events/")).count(), 2);

    for (step, most_read) in [(0, 25_000), (1, 3_000), (3, 33_000), (5, 33_000)] {
        let wanted: Vec<bool> = (0..=ENTRIES).map(|id| id == step).collect();
        let read = scanned(folder.path(), None, Some(&wanted)).unwrap();
        let is_wanted = |whole: &&WholeSpan| whole.span.step.index() == step;
        assert!(read.iter().filter(is_wanted).eq(written.iter().filter(is_wanted)), "step {step}");
        assert!(read.len() <= most_read, "{} events were read for step {step}", read.len());
    }
}

#[test]
fn a_side_table_is_opened_only_for_its_own_fields() {
    let folder = stored(&[varied(repeat_n(1, 100))]);
    fs::remove_dir_all(folder.path().join("memory")).unwrap();
    assert_eq!(scanned(folder.path(), Some(&[Field::Node, Field::Link]), None).unwrap().len(), 100);
    assert_eq!(scanned(folder.path(), Some(&[]), None).unwrap().len(), 100);
    let error = scanned(folder.path(), Some(&[Field::PeakBytes]), None).unwrap_err().to_string();
    assert!(error.contains("memory/host=a/worker-00007-0000.parquet"), "{error}");
}
