//! Format 1's one wide table of events, read as today's spans.

use std::path::Path;

use arrow_array::{cast::AsArray, types::Int64Type};
use arrow_schema::DataType;
use fleetprof_common::{Field, Span, Spans, StringId, Worker};
use fleetprof_files::{Error, Result};
use foldhash::{HashMap, HashSet};

use super::variants::{self, Place, Upgrade, Variant};
use crate::{
    events::{
        form::{Column, Form, detail_fields, id_field, set_details},
        steps::rows_to_read,
    },
    file::StoredFile,
    ids::SessionIds,
    table::reader::TableReader,
};

/// The columns that hold a field's cells as they are. The kinds that format 1 knew have kept their numbers.
const COLUMNS: [(&str, Field); 22] = [
    ("node", Field::Node),
    ("step_id", Field::Step),
    ("kind", Field::Kind),
    ("counts", Field::Counts),
    ("start_ns", Field::Start),
    ("duration_ns", Field::Duration),
    ("self_ns", Field::SelfTime),
    ("span_id", Field::Id),
    ("parent", Field::Parent),
    ("link", Field::Link),
    ("sequence", Field::Sequence),
    ("label", Field::Label),
    ("shapes", Field::Shapes),
    ("float_ops", Field::FloatOps),
    ("payload_bytes", Field::PayloadBytes),
    ("requested_bytes", Field::RequestedBytes),
    ("peak_bytes", Field::PeakBytes),
    ("residual_bytes", Field::ResidualBytes),
    ("output_bytes", Field::OutputBytes),
    ("temp_bytes", Field::TempBytes),
    ("persistent_bytes", Field::PersistentBytes),
    ("allocator_bytes_in_use", Field::AllocatorBytesInUse),
];
/// What a [`Variant`] is made of: these fields, and the columns of its [`Place`].
const VARIANT_FIELDS: [Field; 6] = [Field::Node, Field::Kind, Field::Counts, Field::Id, Field::Label, Field::Shapes];
const PLACE_COLUMNS: [&str; 3] = ["device", "thread", "group"];

/// One worker's files, and what their events become.
#[derive(Debug)]
pub struct UpgradedEvents {
    pub(crate) files: Vec<StoredFile>,
    upgrades: HashMap<Variant, Upgrade>,
}

impl UpgradedEvents {
    /// Reads the events once, to give the worker its lanes, devices and groups.
    pub(crate) fn new(folder: &Path, files: Vec<StoredFile>, worker: &mut Worker) -> Self {
        let mut seen = HashSet::default();
        let mut variants = Vec::new();
        // A damaged file must spare the other workers. A scan of this worker meets the same error, and reports it.
        let _ = scan_stored(folder, &files, &|_| false, None, &mut |_, batch| {
            variants.extend(batch.iter().copied().filter(|&variant| seen.insert(variant)));
            Ok(())
        });
        Self { files, upgrades: variants::upgrades(variants, worker) }
    }

    pub(crate) fn scan(
        &self,
        folder: &Path,
        wanted: &dyn Fn(Field) -> bool,
        steps: Option<&[bool]>,
        visit: &mut dyn FnMut(&mut Spans) -> Result<()>,
    ) -> Result<()> {
        let undefined = || Error::damaged(folder, "an event names a node or string that is not stored");
        scan_stored(folder, &self.files, wanted, steps, &mut |spans, variants| {
            for (span, variant) in spans.rows.iter_mut().zip(variants) {
                self.upgrades.get(variant).ok_or_else(undefined)?.apply(span);
            }
            visit(spans)
        })
    }
}

/// Visits the spans as they are stored, with the variant of each.
fn scan_stored(
    folder: &Path,
    files: &[StoredFile],
    wanted: &dyn Fn(Field) -> bool,
    steps: Option<&[bool]>,
    visit: &mut impl FnMut(&mut Spans, &[Variant]) -> Result<()>,
) -> Result<()> {
    // Its ids count within the worker, as those of worker 0 still do.
    let ids = SessionIds::of_worker(0);
    let columns = COLUMNS.into_iter().filter(|(_, field)| wanted(*field) || VARIANT_FIELDS.contains(field));
    let columns: Vec<Column> = columns.map(|(name, field)| Column { name, field, form: Form::Number }).collect();
    let mut fields: Vec<_> = columns.iter().map(Column::read_field).chain(PLACE_COLUMNS.map(id_field)).collect();
    if wanted(Field::Details) {
        fields.extend(detail_fields(DataType::BinaryView));
    }
    let mut spans = Spans::default();
    let mut buffer = Vec::new();
    let mut variants = Vec::new();
    for file in files.iter().filter(|file| file.worker.is_some()) {
        let table = TableReader::open(folder, file)?;
        for group in 0..table.group_count() {
            let mut rows_left = rows_to_read(&table, group, ids, steps)?;
            let mut batches = table.batches(group, &fields)?;
            while rows_left > 0
                && let Some(batch) = batches.next_batch()?
            {
                let rows = batch.rows.min(rows_left);
                rows_left -= rows;
                let (arrays, rest) = batch.columns.split_at(columns.len());
                let (places, details) = rest.split_at(PLACE_COLUMNS.len());
                spans.clear();
                spans.rows.resize(rows, Span::default());
                for (column, array) in columns.iter().zip(arrays) {
                    column.field.set(&mut spans.rows, column.cells(array, ids, &mut buffer));
                }
                if !details.is_empty() {
                    set_details(&mut spans, details, (0..rows).zip(0..rows));
                }
                let [placements, threads, groups] = [0, 1, 2].map(|at| places[at].as_primitive::<Int64Type>().values());
                variants.clear();
                variants.extend(spans.rows.iter().enumerate().map(|(row, span)| {
                    let placement = StringId::at(placements[row] as usize);
                    let group_name = StringId::at(groups[row] as usize);
                    Variant::of(span, Place { placement, thread: threads[row], group_name })
                }));
                visit(&mut spans, &variants)?;
            }
        }
    }
    Ok(())
}
