"""Loads the hooks into every Python process of an environment that has `FLEETPROF_ATTACH`. fleetprof.pth imports it."""

from .. import _install
from .._agent.stand_in import is_attach_wanted

if is_attach_wanted():
    _install.attach_when_training()
