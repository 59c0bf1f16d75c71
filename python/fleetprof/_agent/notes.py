"""Losses and caveats, as data. The agent puts them into words."""

from __future__ import annotations

# An error's text is the job's own, and may be of any length.
_MAX_TEXT = 400


class Note:
    """A variant of `HookCaveat` in common/src/caveat/hook.rs, in snake case, with that variant's fields."""

    def __init__(self, kind: str, **fields: int | str) -> None:
        self._kind = kind
        self._fields = {name: _bounded(value) for name, value in fields.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Note) and self.value() == other.value()

    def value(self) -> object:
        return {self._kind: self._fields} if self._fields else self._kind

    def fallback_text(self) -> str:
        """For an agent of another release, which does not know this kind."""
        details = "".join(f", {name}={value}" for name, value in self._fields.items())
        return f"The hook reported {self._kind}{details}."


def _bounded(value: int | str) -> int | str:
    # A lone surrogate, as from a file's name, would make the frame unreadable.
    return value[:_MAX_TEXT].encode(errors="replace").decode() if isinstance(value, str) else value
