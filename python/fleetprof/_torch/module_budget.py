"""Chooses the modules that are too many and too quick to time. Their ops belong to the module around them."""

from __future__ import annotations

import collections
from typing import Any

# Timing one call takes up to 4 µs, which is 2% of this.
_LEAST_STEP_NS_FOR_EACH = 200_000
# This many cost too little to give up, however short the step is.
ALWAYS_TIMED = 32
_OWN_LAYERS = "torch.nn.modules."
_CONTAINERS = "torch.nn.modules.container"


def classes_to_skip(modules: list[Any], step_ns: int) -> set[type]:
    """First PyTorch's own layers that have no parameters, such as ReLU, and then all that have no parts.

    The user's classes are always timed. `step_ns` is 0 if it is not known.
    """
    affordable = max(ALWAYS_TIMED, step_ns // _LEAST_STEP_NS_FOR_EACH)
    if not step_ns or len(modules) <= affordable:
        return set()
    counts = collections.Counter(map(type, modules))
    layers = {each for each in counts if each.__module__.startswith(_OWN_LAYERS) and each.__module__ != _CONTAINERS}
    layers -= {type(module) for module in modules if module._modules}
    plain = layers - {type(module) for module in modules if module._parameters}
    return plain if len(modules) - sum(counts[each] for each in plain) <= affordable else layers
