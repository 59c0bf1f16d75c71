"""The views of docs/sql.md, over the stored tables of docs/format.md and the ones that the program derives."""

from __future__ import annotations

import glob
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb

_PLACE = "host VARCHAR, rank BIGINT, worker VARCHAR, device VARCHAR"
# The columns of each table that `fleetprof derive` writes.
_DERIVED = {
    "steps": f"""step BIGINT, {_PLACE}, start_ns BIGINT, duration_ns BIGINT, compute_ns BIGINT, input_ns BIGINT,
        transfer_ns BIGINT, wait_ns BIGINT, idle_ns BIGINT, summed_op_ns BIGINT, peak_memory_bytes BIGINT,
        throttled_ns BIGINT""",
    "collectives": f"""{_PLACE}, step BIGINT, collective BIGINT, kind VARCHAR, group_name VARCHAR, description VARCHAR,
        axis VARCHAR, dtype VARCHAR, bytes BIGINT, start_ns BIGINT, duration_ns BIGINT, wait_ns BIGINT,
        transfer_ns BIGINT, exposed_ns BIGINT, came_last BOOLEAN""",
    "clocks": "worker BIGINT, correction_ns BIGINT",
}

_VIEWS = {
    "steps": "FROM derived.steps",
    "collectives": "FROM derived.collectives",
    "workers": """
        SELECT host, rank, name AS worker, world_size, job, task, command, framework, framework_version,
               host_status, clock_error_ns, events, dropped
        FROM stored.workers""",
    "devices": """
        SELECT w.host, w.rank, w.name AS worker, d.kind || ':' || d.number AS device, model, uuid, memory_bytes,
               multiprocessors, compute_capability, peak_flops_per_s, peak_bytes_per_s
        FROM stored.devices d JOIN stored.workers w USING (worker)""",
    "events": """
        SELECT w.host, w.rank, w.name AS worker, d.kind || ':' || d.number AS device, s.step,
               n.name, n.op, e.kind, e.counts,
               e.start_ns - coalesce(l.clock_offset_ns, w.clock_offset_ns) - coalesce(c.correction_ns, 0) AS start_ns,
               e.duration_ns, e.self_ns,
               coalesce(nullif(l.name, ''), l.kind || ' ' || l.number) AS lane, l.kind AS lane_kind,
               label.text AS label, shapes.text AS shapes, types.text AS input_types,
               a.float_ops AS flops, a.payload_bytes AS bytes, m.requested_bytes, m.allocator_bytes_in_use,
               e.span_id, e.parent, k.link
        FROM stored.events e
        JOIN stored.workers w ON w.worker = e.worker
        JOIN stored.nodes n ON n.node = e.node
        LEFT JOIN derived.clocks c ON c.worker = e.worker
        LEFT JOIN stored.steps s ON s.step_id = e.step_id
        LEFT JOIN stored.lanes l ON l.lane = e.lane
        LEFT JOIN stored.devices d ON d.device = l.device
        LEFT JOIN stored.kernels k ON k.event = e.event
        LEFT JOIN stored.memory m ON m.event = e.event
        LEFT JOIN stored.arguments a ON a.event = e.event
        LEFT JOIN stored.strings label ON label.id = a.label
        LEFT JOIN stored.strings shapes ON shapes.id = a.shapes
        LEFT JOIN stored.strings types ON types.id = a.input_types""",
    "counters": """
        WITH gpus AS (SELECT DISTINCT host, device, name FROM stored.counters WHERE starts_with(name, 'uuid:')),
             owners AS (SELECT g.host, g.device, any_value(d.rank) AS rank
                        FROM gpus g JOIN devices d ON d.host = g.host AND g.name = 'uuid:' || d.uuid
                        GROUP BY ALL HAVING count(*) = 1)
        SELECT host, rank, device, name, time_ns - clock_offset_ns AS time_ns, value
        FROM stored.counters JOIN derived.hosts USING (host) LEFT JOIN owners USING (host, device)
        WHERE NOT starts_with(name, 'uuid:')""",
}


def _literal(path: Path) -> str:
    """DuckDB takes a path for a pattern."""
    return "'" + glob.escape(str(path)).replace("'", "''") + "'"


def _add_stored_tables(connection: duckdb.DuckDBPyConnection, folder: Path, manifest: dict[str, Any]) -> None:
    files_by_table = defaultdict(list)
    for path in (Path(file["path"]) for file in manifest["files"] if file["path"].endswith(".parquet")):
        files_by_table[Path(path.parts[0]).stem].append(_literal(folder / path))
    connection.execute("CREATE SCHEMA stored")
    for table, files in files_by_table.items():
        # A later release may add tables, which no view needs.
        if table.isidentifier():
            source = f"read_parquet([{', '.join(files)}], hive_partitioning = false)"
            connection.execute(f'CREATE VIEW stored."{table}" AS FROM {source}')


def _add_derived_tables(connection: duckdb.DuckDBPyConnection, folder: Path, manifest: dict[str, Any]) -> None:
    connection.execute("CREATE SCHEMA derived")
    for table, columns in _DERIVED.items():
        connection.execute(f"CREATE TABLE derived.{table} ({columns})")
        connection.execute(f"COPY derived.{table} FROM {_literal(folder / f'{table}.jsonl')} (FORMAT json)")
    hosts = manifest["hosts"]
    connection.execute(
        "CREATE TABLE derived.hosts AS SELECT unnest(?::VARCHAR[]) AS host, unnest(?::BIGINT[]) AS clock_offset_ns",
        [[host["name"] for host in hosts], [host["clock_offset_ns"] for host in hosts]],
    )


def create(connection: duckdb.DuckDBPyConnection, folder: Path, manifest: dict[str, Any], derived: Path) -> None:
    _add_stored_tables(connection, folder, manifest)
    _add_derived_tables(connection, derived, manifest)
    for name, query in _VIEWS.items():
        connection.execute(f"CREATE VIEW {name} AS {query}")
