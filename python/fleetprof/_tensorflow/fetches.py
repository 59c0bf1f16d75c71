"""Tells the `Session.run` calls that train from those that set up, save or feed a queue."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

_CHECKPOINTING = {"SaveV2", "Save", "MergeV2Checkpoints", "RestoreV2", "Restore", "ShardedFilename"}
_PROBING = {"IsVariableInitialized", "VarIsInitializedOp"}
_SETTING_UP = ("MakeIterator", "InitializeTable", "LookupTableImport", "QueueEnqueue", "QueueClose")
# This runs on the training thread, once for each fetch, so it looks at no more ops than this.
_REACH = 40

_verdicts: weakref.WeakKeyDictionary[Any, dict[str, bool]] = weakref.WeakKeyDictionary()


def step_names(graph: Any, fetches: Any) -> frozenset[str]:
    """The names of the fetches, or nothing if the call is no part of a step."""
    known = _verdicts.setdefault(graph, {})
    names = frozenset(fetch_names(fetches))
    for name in names.difference(known):
        try:
            known[name] = _is_housekeeping(graph.get_operation_by_name(name.partition(":")[0]))
        except (KeyError, ValueError):
            # Session.run will tell the job what is wrong with its fetch.
            return frozenset()
    return frozenset() if all(known[name] for name in names) else names


def fetch_names(fetches: Any) -> Iterator[str]:
    if isinstance(fetches, str):
        yield fetches
    elif isinstance(fetches, (list, tuple, Mapping)):
        for fetch in fetches.values() if isinstance(fetches, Mapping) else fetches:
            yield from fetch_names(fetch)
    elif isinstance(name := getattr(fetches, "name", None), str):
        yield name
    elif hasattr(fetches, "values"):
        yield from fetch_names(fetches.values)


def _is_housekeeping(op: Any) -> bool:
    leaf = op
    while leaf.type == "NoOp" and leaf.control_inputs:
        leaf = leaf.control_inputs[0]
    if leaf.type == "NoOp" or leaf.type.startswith(_SETTING_UP):
        return True
    if leaf.type in ("Assign", "AssignVariableOp") and leaf.name == f"{leaf.inputs[0].op.name}/Assign":
        return True
    return any(
        near.type in _CHECKPOINTING or near.type in _PROBING for near in itertools.islice(_ancestors(op), _REACH)
    )


def _ancestors(op: Any) -> Iterator[Any]:
    pending, seen = deque([op]), {op}
    while pending:
        op = pending.popleft()
        yield op
        sources = [*op.control_inputs[:4], *(tensor.op for tensor in list(op.inputs)[:4])]
        pending.extend(source for source in sources if source not in seen)
        seen.update(sources)
