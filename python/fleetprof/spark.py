"""Builds the op and step tables over many sessions, with Spark.

    python -m fleetprof.spark SESSION... --out DIR

It needs pyspark, which nothing else here does. All work is Spark SQL, so the executors need no Python package.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row, SparkSession

__all__ = ["SessionError", "Tables", "tables"]

_FORMAT_VERSION = 2
_MANIFEST = """format_version INT, session_id STRING, files ARRAY<STRUCT<path: STRING>>,
    shares ARRAY<STRUCT<capture: STRING, count: INT, held: ARRAY<INT>>>,
    hosts ARRAY<STRUCT<name: STRING, status: STRING,
                       idle_reasons: ARRAY<STRUCT<text: STRING>>, losses: ARRAY<STRUCT<text: STRING>>,
                       workers: ARRAY<STRUCT<name: STRING, dropped: DOUBLE, losses: ARRAY<STRUCT<text: STRING>>>>>>"""
_WORKERS = "worker LONG, host STRING, host_status STRING, name STRING, rank LONG, clock_offset_ns LONG"
_EVENTS = "worker LONG, node LONG, step_id LONG, counts STRING, duration_ns LONG, self_ns LONG"
_NODES = "node LONG, name STRING, op STRING"
_STEPS = "worker LONG, step_id LONG, step LONG, start_ns LONG, end_ns LONG, events LONG"

# The same spans as `top` counts: runs on a CPU or a device, but not the records that tfprof's rules hide.
_RUNS = """
    SELECT * FROM {events} JOIN {nodes} USING (folder, node)
    WHERE counts IN ('cpu', 'accelerator')
      AND NOT (op IS NULL AND (name IN ('', 'RecvTensor', '_SOURCE') OR name LIKE '%MEMCPY%'))"""
# Hosts' names come from the workers table: Spark would read the folder `host=007` as the number 7.
_SESSION_WORKERS = """
    SELECT folder, session_id AS session, host, host_status, clock_offset_ns, worker, name AS worker_name, rank
    FROM {workers} JOIN {manifests} USING (folder)"""
_OP_TABLE = """
    SELECT session, folder, host, host_status, worker_name AS worker, rank,
           name, coalesce(op, '') AS op, IF(counts = 'cpu', 'cpu', 'device') AS `on`, count, total_ns, self_ns
    FROM (SELECT folder, worker, name, op, counts, count(*) AS count,
                 sum(duration_ns) AS total_ns, sum(self_ns) AS self_ns
          FROM {runs} GROUP BY folder, worker, name, op, counts)
    JOIN {workers} USING (folder, worker)"""
_STEP_TABLE = """
    SELECT session, folder, host, host_status, worker_name AS worker, rank, step,
           start_ns - clock_offset_ns AS start_ns, end_ns - start_ns AS duration_ns, events,
           coalesce(cpu_ns, 0) AS cpu_ns, coalesce(device_ns, 0) AS device_ns
    FROM {steps}
    LEFT JOIN (SELECT folder, step_id, sum(IF(counts = 'cpu', self_ns, 0)) AS cpu_ns,
                      sum(IF(counts = 'accelerator', self_ns, 0)) AS device_ns
               FROM {runs} GROUP BY folder, step_id) USING (folder, step_id)
    JOIN {workers} USING (folder, worker)"""


class SessionError(Exception):
    """An input is no session that this version can read."""


class Tables(NamedTuple):
    """docs/storage.md lists the columns. `caveats` are sentences on what the sessions lack."""

    ops: DataFrame
    steps: DataFrame
    caveats: list[str]


def _literal(path: str) -> str:
    """Spark takes every path as a pattern."""
    return re.sub(r"([\\{}\[\]*?])", r"\\\1", path)


def _read(spark: SparkSession, form: str, schema: str, paths: Sequence[str], depth: int) -> DataFrame:
    """One scan of all `paths`. Each row gets the URL of its session's folder, which is `depth` levels up."""
    if not paths:
        return spark.createDataFrame([], f"{schema}, folder STRING")
    reader = spark.read.format(form).schema(schema).options(multiLine=True, recursiveFileLookup=True)
    folder = f"regexp_replace(_metadata.file_path, '(/[^/]*){{{depth}}}$', '') AS folder"
    return reader.load(list(paths)).selectExpr("*", folder)


def _check_format(folder: str, manifest: Row) -> None:
    if manifest.format_version == 1:
        raise SessionError(
            f"{folder} has stored format 1, and this job reads format {_FORMAT_VERSION}. "
            "Run `fleetprof merge FOLDER --out NEW`, and name NEW in its place"
        )
    if manifest.format_version != _FORMAT_VERSION or manifest.files is None or manifest.hosts is None:
        raise SessionError(f"{folder} is no session of format {_FORMAT_VERSION}. Leave it out, or upgrade fleetprof")


def _reasons(host: Row) -> str:
    """Why a host is not complete."""
    sentences = [reason.text for reason in (host.idle_reasons if host.status == "idle" else host.losses)]
    for worker in host.workers:
        sentences += [loss.text for loss in worker.losses]
        if worker.dropped:
            sentences.append(f"Worker {worker.name} lost {worker.dropped:.0f} of its events.")
    return " ".join(dict.fromkeys(sentences))


def tables(spark: SparkSession, sessions: Sequence[str]) -> Tables:
    """`sessions` are session folders, as paths, URLs or patterns that Spark can read. One named twice counts once."""
    from pyspark.errors import AnalysisException

    patterns = [_literal(os.path.abspath(path)) if os.path.exists(path) else path.rstrip("/") for path in sessions]
    try:
        manifests = _read(spark, "json", _MANIFEST, [f"{pattern}/manifest.json" for pattern in patterns], 1)
    except AnalysisException as error:
        raise SessionError(f"{error}. Name whole session folders, which have a manifest.json") from error
    manifests = manifests.dropDuplicates(["folder"]).cache()

    folders, events, caveats = [], [], []
    shares: dict[tuple[str, str, int], set[int]] = {}
    for manifest in manifests.orderBy("folder").collect():
        folder = unquote(manifest.folder)
        _check_format(folder, manifest)
        folders.append(_literal(folder))
        events += [_literal(f"{folder}/{file.path}") for file in manifest.files if file.path.startswith("events/")]
        lacking = (host for host in manifest.hosts if host.status != "complete")
        caveats += [f"{folder}: {host.name} ({host.status}): {_reasons(host)}" for host in lacking]
        for share in manifest.shares or []:
            session = share.capture.rpartition("/")[0]
            shares.setdefault((session, share.capture, share["count"]), set()).update(share.held)
    caveats += [
        f"Only {len(held)} of the {count} shares of session {session} are among the inputs."
        for (session, _, count), held in shares.items()
        if len(held) < count
    ]

    def table(name: str, schema: str) -> DataFrame:
        return _read(spark, "parquet", schema, [f"{folder}/{name}.parquet" for folder in folders], 1)

    runs = spark.sql(_RUNS, events=_read(spark, "parquet", _EVENTS, events, 3), nodes=table("nodes", _NODES))
    workers = spark.sql(_SESSION_WORKERS, workers=table("workers", _WORKERS), manifests=manifests)
    ops = spark.sql(_OP_TABLE, runs=runs, workers=workers)
    return Tables(ops, spark.sql(_STEP_TABLE, steps=table("steps", _STEPS), runs=runs, workers=workers), caveats)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m fleetprof.spark", description=__doc__.splitlines()[0])
    parser.add_argument("sessions", nargs="+", metavar="SESSION", help="a session folder: a path, URL or pattern")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets the new Parquet folders ops and steps")
    parser.add_argument("--master", metavar="URL", help="Spark's master [default: spark-submit's, or this machine]")
    args = parser.parse_args(arguments)
    try:
        from pyspark.errors import AnalysisException
        from pyspark.sql import SparkSession
    except ImportError:
        sys.exit("error: this job needs Spark. Run `pip install pyspark`, with Java 17 or later")
    builder = SparkSession.builder.appName("fleetprof")
    spark = (builder.master(args.master) if args.master else builder).getOrCreate()
    try:
        built = tables(spark, args.sessions)
        for caveat in built.caveats:
            print(f"caveat: {caveat}", file=sys.stderr)
        for name, table in (("ops", built.ops), ("steps", built.steps)):
            table.write.parquet(f"{args.out}/{name}")
            print(f"{args.out}/{name}")
    except (SessionError, AnalysisException) as error:
        sys.exit(f"error: {error}")
    finally:
        spark.stop()


if __name__ == "__main__":
    main()
