"""Tells whether a PyTorch job whose step is overdue still runs its model, as it does in an evaluation."""

from __future__ import annotations

from threading import get_ident

from .._steps.timer import timer
from . import devices
from .module_probe import base_class, probe
from .tracer import TorchTracer


def work_gauge(tracer: TorchTracer) -> int:
    """Any of three signs does, since each is missing in some jobs: with no device, in a capture, or when compiled."""
    probe.arm(base_class(), _count_one_call)
    return devices.allocations() + tracer.module_calls()


def _count_one_call(module: object) -> None:
    if get_ident() == timer.thread:
        timer.model_calls += 1
        probe.disarm(base_class())
