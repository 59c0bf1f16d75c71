"""The ways into the package, each of which first hooks the frameworks. Only this module knows them all."""

from __future__ import annotations

import operator
import os
import sys

from ._jax import hooks as jax_hooks
from ._keras import hooks as keras_hooks
from ._patching.guard import guarded
from ._tensorflow import eager as eager_hooks
from ._tensorflow import session as session_hooks
from ._torch import hooks as torch_hooks
from ._torch.peers import follow_process_group
from ._worker import attachment

_is_installed = False


def attach(state_dir: str | os.PathLike[str] | None) -> None:
    # The hook comes first, so that a framework which is running already can tell it so.
    hook = attachment.create(state_dir)
    if hook is not None:
        _install()
        hook.start()


def attach_from_outside(state_dir: str) -> bool:
    """For `fleetprof attach`. False if the process has an agent already."""
    hook = attachment.current()
    if hook is None:
        attach(state_dir)
    elif hook.link.is_connected():
        return False
    else:
        hook.link.state_dir = state_dir
    return True


@guarded
def attach_when_training() -> None:
    """Launchers and helper processes load the hooks too, and must not show up as workers."""
    attachment.await_training()
    _install()


def mark_step(number: int | None) -> None:
    if "torch" in sys.modules:
        torch_hooks.before_marked_step()
    if attachment.awaits_training():
        attach(None)
    hook = attachment.current()
    if hook is not None:
        follow_process_group(hook)
        hook.mark_step(None if number is None else operator.index(number))


def _install() -> None:
    global _is_installed
    if not _is_installed:
        _is_installed = True
        attachment.watch_process()
        for framework in (session_hooks, eager_hooks, jax_hooks, torch_hooks, keras_hooks):
            framework.install()
