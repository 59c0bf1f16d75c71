"""Finds the steps of Keras's `fit`, whose optimizers are its own and which marks no steps."""

from __future__ import annotations

import itertools
import sys
from types import ModuleType

from .._patching.imports import when_imported
from .._patching.intercept import Call, wrap
from .._torch import hooks as torch_hooks
from .._worker.attachment import current
from .._worker.hook import StepSource


def install() -> None:
    when_imported("keras.src.callbacks.callback_list", _watch_batches)


def _watch_batches(module: ModuleType) -> None:
    numbers = itertools.count()

    def begin_batch(call: Call) -> None:
        is_torch = sys.modules["keras.src.backend"].backend() == "torch"
        hook = torch_hooks.before_training_step() if is_torch else current()
        if hook is not None:
            hook.begin_step(StepSource.KERAS, hook.controller.tracer, next(numbers))

    wrap(module.CallbackList, "on_train_batch_begin", before=begin_batch)
