"""The whole-number fields of an NVTX range's payload, as Nsight Systems exports it."""

import json
import struct
from collections.abc import Iterable
from typing import Any

# Before each payload of a blob: its domain, schema and size, and where its data starts, counted from here.
_HEADER = struct.Struct("<4Q")
# By NVTX's entry type (nvToolsExtPayload.h), on a 64-bit host.
_INTEGERS = {
    code: struct.Struct(f"<{letter}")
    for letter, codes in {"i": (5, 15), "I": (6, 16), "q": (7, 9, 17), "Q": (8, 10, 18, 22)}.items()
    for code in codes
}


class Layouts:
    """The export's own description of each payload, so that no NCCL release's layout is assumed."""

    def __init__(self, entries: Iterable[tuple[Any, ...]]) -> None:
        self._fields: dict[tuple[int, int], dict[str, tuple[struct.Struct, int]]] = {}
        for domain, schema, name, code, offset in entries:
            if code in _INTEGERS:
                self._fields.setdefault((domain, schema), {})[name] = (_INTEGERS[code], offset or 0)

    def fields(self, blob: bytes | None, text: str | None) -> dict[str, int]:
        """From `--include-blobs` or `--include-json`. Raises ValueError for a damaged payload."""
        if blob:
            return self._unpacked(blob)
        found = json.loads(text) if text else None
        named = found.items() if isinstance(found, dict) else ()
        return {name: value for name, value in named if isinstance(value, int)}

    def _unpacked(self, blob: bytes) -> dict[str, int]:
        try:
            domain, schema, size, start = _HEADER.unpack_from(blob)
            data, fields = blob[start : start + size], self._fields.get((domain, schema), {})
            return {name: form.unpack_from(data, offset)[0] for name, (form, offset) in fields.items()}
        except struct.error:
            raise ValueError("an NVTX payload is shorter than its schema") from None
