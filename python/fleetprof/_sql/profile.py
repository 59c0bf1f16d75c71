"""An opened profile. The `fleetprof` program merges and derives, and DuckDB answers the queries."""

from __future__ import annotations

import atexit
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _program
from . import views

if TYPE_CHECKING:
    import duckdb

_FORMAT_VERSION = 2


def _manifest_of(folder: Path) -> dict[str, Any] | None:
    """None for anything but a session folder whose tables the views can read as they are."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format_version") == _FORMAT_VERSION else None


class Profile:
    """It stays open until `close`, the end of its `with` block, or the end of the process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            import duckdb
        except ImportError as error:
            raise ImportError("fleetprof.open needs DuckDB. Install it with `pip install duckdb`") from error

        self._scratch = tempfile.TemporaryDirectory(prefix="fleetprof-sql")
        self._connection = duckdb.connect()
        # A relation reads its files late, and may outlive every reference to this object.
        atexit.register(self.close)
        try:
            self.caveats = self._load(Path(path).absolute())
        except BaseException:
            self.close()
            raise
        if self.caveats:
            warnings.warn(f"{path}: {' '.join(self.caveats)}", stacklevel=3)

    def _load(self, folder: Path) -> list[str]:
        scratch = Path(self._scratch.name)
        caveats: list[str] = []
        if _manifest_of(folder) is None:
            caveats += _program.run("merge", folder, "--out", scratch / "session").caveats
            folder = scratch / "session"
        caveats += _program.run("derive", folder, "--out", scratch).caveats
        manifest = _manifest_of(folder)
        if manifest is None:
            raise RuntimeError("the fleetprof program and this package are of different releases. Install both anew")
        views.create(self._connection, folder, manifest, derived=scratch)
        return list(dict.fromkeys(caveats))

    def sql(self, query: str, params: object = None) -> duckdb.DuckDBPyRelation:
        """`params` fill the query's `?` or `$name` placeholders."""
        return self._connection.sql(query, params=params)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._connection.close()
        self._scratch.cleanup()

    def __enter__(self) -> Profile:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
