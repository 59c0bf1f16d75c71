"""A graph and its op log, a piece at a time.

TensorFlow's own exporter writes run-time shapes into the job's graph, after which a batch of another size is refused.
This one only reads the graph.
"""

from __future__ import annotations

import linecache
import re
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

# The runtime renames a fed tensor `x:0` to `_arg_x_0_<index>`.
_FED = re.compile(r"_arg_(.+)_(\d+)_\d+")
_OPS_PER_PIECE = 2000
_OPS_PER_YIELD = 10


class GraphExport:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._version = -1
        self._calls: set[frozenset[str]] = set()
        self._sent: set[str] = set()
        # Ops whose flops need a shape that no traced call has shown yet.
        self._uncounted: list[Any] = []
        self._run_shapes: dict[str, list[int]] = {}

    def news(self, call: frozenset[str], trace: bytes, fed: dict[Any, Any]) -> Iterator[tuple[str, bytes]]:
        """Encoded GraphDefs and OpLogProtos of what has not been sent.

        `trace` is the RunMetadata of `call`, and `fed` the shape of each of its feeds that has one.
        """
        if self._version == self._graph.version and call in self._calls:
            return
        from tensorflow.core.framework.graph_pb2 import GraphDef
        from tensorflow.core.profiler.tfprof_log_pb2 import OpLogProto

        self._version = self._graph.version
        self._calls.add(call)
        self._run_shapes.update({name: list(shape) for name, shape in fed.items() if shape is not None})
        self._learn_shapes(trace)
        retried, self._uncounted = self._uncounted, []
        counts = [{"name": op.name, "float_ops": count} for op in retried if (count := self._float_ops(op))]
        if counts:
            yield "op_log", OpLogProto(log_entries=counts).SerializeToString()

        trainable = {variable.op.name for variable in self._graph.get_collection("trainable_variables")}
        new = [op for op in self._graph.get_operations() if op.name not in self._sent]
        for start in range(0, len(new), _OPS_PER_PIECE):
            graph, log, strings = GraphDef(), OpLogProto(), {"": 0}
            for index, op in enumerate(new[start : start + _OPS_PER_PIECE]):
                if index % _OPS_PER_YIELD == 0:
                    time.sleep(0)  # Lets the training thread have the interpreter at once.
                self._define(op, graph.node.add())
                types = ["_trainable_variables"] if op.name in trainable else []
                entry = log.log_entries.add(name=op.name, float_ops=self._float_ops(op), types=types)
                for file, line, function, text in op.traceback or ():
                    text = text or linecache.getline(file or "", line or 0).strip()
                    ids = [strings.setdefault(part or "", len(strings)) for part in (file, function, text)]
                    entry.code_def.traces.add(file_id=ids[0], function_id=ids[1], line_id=ids[2], lineno=line or -1)
                self._sent.add(op.name)
            log.id_to_string.update({number: text for text, number in strings.items()})
            yield "graph", graph.SerializeToString()
            yield "op_log", log.SerializeToString()

    def get_tensor_by_name(self, name: str) -> SimpleNamespace:
        """Stands in for the graph when TensorFlow counts an op's flops."""
        shape = self._shape(self._graph.get_tensor_by_name(name))
        return SimpleNamespace(shape=shape, get_shape=lambda: shape)

    def _learn_shapes(self, trace: bytes) -> None:
        from tensorflow.core.protobuf.config_pb2 import RunMetadata

        for device in RunMetadata.FromString(trace).step_stats.dev_stats:
            for record in device.node_stats:
                fed = _FED.fullmatch(record.node_name)
                for output in record.output:
                    name = f"{fed[1]}:{fed[2]}" if fed else f"{record.node_name}:{output.slot}"
                    self._run_shapes.setdefault(name, [dim.size for dim in output.tensor_description.shape.dim])

    def _shape(self, tensor: Any) -> Any:
        shape, seen = tensor.shape, self._run_shapes.get(tensor.name)
        return shape.merge_with(seen) if seen is not None and shape.is_compatible_with(seen) else shape

    def _define(self, op: Any, node: Any) -> None:
        node.CopyFrom(op.node_def)
        if op.type == "Const":
            # Its value can be the size of a model, and no view reads it.
            node.attr["value"].tensor.ClearField("tensor_content")
        if op.outputs:
            node.attr["_output_shapes"].Clear()
            node.attr["_output_shapes"].list.shape.extend(self._shape(tensor).as_proto() for tensor in op.outputs)

    def _float_ops(self, op: Any) -> int:
        from tensorflow.python.framework.ops import get_stats_for_node_def
        from tensorflow.python.profiler.internal import flops_registry  # noqa: F401  (importing registers most ops)
        from tensorflow.python.util.deprecation import silence

        # In this order, because an exception through `silence` would leave the job's own warnings off.
        with silence():
            try:
                return int(get_stats_for_node_def(self, op.node_def, "flops").value or 0)
            except Exception:
                self._uncounted.append(op)
                return 0
