"""Loads the hooks into every Python process under `fleetprof run`. Only those that go on to train attach."""

import contextlib
import os
import sys


def _watch() -> None:
    try:
        from fleetprof import _install

        _install.attach_when_training()
    except Exception as error:
        with contextlib.suppress(Exception):
            sys.stderr.write(f"fleetprof: this process cannot be traced, and runs on: {error!r}\n")


def _chain() -> None:
    """Python loads only the first sitecustomize on the path, so this one runs the one that it hides."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    # Only later folders, so that two files which both chain do not call each other for ever.
    folders = [os.path.realpath(folder) for folder in sys.path]
    here = os.path.realpath(os.path.dirname(__file__))
    later = folders[folders.index(here) :] if here in folders else folders
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in later if folder != here])
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _watch()
    _chain()
