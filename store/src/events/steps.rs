//! Saves reading the events of steps that a query does not want.

use fleetprof_files::Result;

use super::columns::STEP;
use crate::{ids::SessionIds, table::reader::TableReader};

/// How many rows of a row group must be read: all up to its last event of a wanted step.
///
/// `steps` tells by step id whether a step is wanted, and None wants all.
pub(crate) fn rows_to_read(
    table: &TableReader,
    group: usize,
    ids: SessionIds,
    steps: Option<&[bool]>,
) -> Result<usize> {
    let Some(steps) = steps else { return Ok(table.rows_in(group)) };
    if let Some(range) = table.range(group, STEP.name)
        && let Some(held) = steps.get(ids.own(*range.values.start())..=ids.own(*range.values.end()))
    {
        let outside_steps = steps.first().filter(|_| range.has_nulls);
        let mut is_wanted = held.iter().chain(outside_steps).copied();
        if is_wanted.clone().all(|is_wanted| is_wanted) {
            return Ok(table.rows_in(group));
        }
        if !is_wanted.any(|is_wanted| is_wanted) {
            return Ok(0);
        }
    }
    // Often only a session's first steps are wanted.
    let mut batches = table.batches(group, &[STEP.read_field()])?;
    let mut buffer = Vec::new();
    let mut rows_seen = 0;
    let mut rows_wanted = 0;
    while let Some(batch) = batches.next_batch()? {
        let cells = STEP.cells(&batch.columns[0], ids, &mut buffer);
        if let Some(last) = cells.iter().rposition(|&step| steps.get(step as usize) != Some(&false)) {
            rows_wanted = rows_seen + last + 1;
        }
        rows_seen += batch.rows;
    }
    Ok(rows_wanted)
}
