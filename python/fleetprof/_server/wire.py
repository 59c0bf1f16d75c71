"""Enough of protobuf's wire format for the profiler service, since a JAX job need not have protobuf."""

from __future__ import annotations

import io

_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


class Message:
    """A field that is absent has its type's default."""

    def __init__(self, encoded: bytes) -> None:
        self._integers: dict[int, int] = {}
        self._strings: dict[int, bytes] = {}
        stream = io.BytesIO(encoded)
        while stream.tell() < len(encoded):
            field, kind = divmod(_read_varint(stream), 8)
            if kind == _VARINT:
                self._integers[field] = _read_varint(stream)
            elif kind == _LENGTH_DELIMITED:
                self._strings[field] = stream.read(_read_varint(stream))
            elif kind in _FIXED_BYTES:
                stream.read(_FIXED_BYTES[kind])
            else:
                raise ValueError(f"field {field} has the unknown wire type {kind}")

    def integer(self, field: int) -> int:
        return self._integers.get(field, 0)

    def text(self, field: int) -> str:
        return self._strings.get(field, b"").decode()

    def message(self, field: int) -> Message:
        return Message(self._strings.get(field, b""))


def bytes_field(field: int, value: bytes) -> bytes:
    return _varint(field * 8 + _LENGTH_DELIMITED) + _varint(len(value)) + value


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number is cut short or too long")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
