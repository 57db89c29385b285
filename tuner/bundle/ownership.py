"""Which files of a folder an export wrote, and nobody has edited since."""

import ctypes
import json
import os
import re
import struct
from collections.abc import Collection
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

MANIFEST, LIBRARY = "manifest.json", "libmodel.so"
MADE = ".made.sha256"
"""The Makefile puts the checksum of the library that it built here."""
_SAME_MOMENT_NS = 20_000_000
_AT_FDCWD, _STATX_BTIME = -100, 0x800


def sealed_manifest(folder: Path) -> bytes:
    """The folder's manifest, with `files`: the checksum of each. Its own is taken with that entry empty."""
    files = {path.name: _checksum(path) for path in sorted(folder.iterdir())} | {MANIFEST: ""}
    manifest = json.loads((folder / MANIFEST).read_bytes()) | {"files": files}

    def text() -> bytes:
        return (json.dumps(manifest, indent=2) + "\n").encode()

    files[MANIFEST] = sha256(text()).hexdigest()
    return text()


def objections(folder: Path, names: Collection[str]) -> dict[str, str | None]:
    """For each file that is the bundle's or has one of `names`: why it may not be replaced, or None."""
    present = {path.name: path for path in sorted(folder.iterdir())}
    plain = {name for name, path in present.items() if path.is_file() and not path.is_symlink()}
    text = present[MANIFEST].read_bytes() if MANIFEST in plain else b""
    manifest = _parsed(text)
    wanted = [name for name in present if name in names]
    recorded = manifest.get("files")
    if not isinstance(recorded, dict):
        if manifest.get("format") != 1 or not {"kernels", "checked"} <= manifest.keys():
            return dict.fromkeys(wanted, "no export wrote it")
        doubt = "the manifest has no checksums to show that it is unedited"
        return {name: None if name in plain and _is_as_dated(present[name]) else doubt for name in wanted}

    own = str(recorded.get(MANIFEST))
    if sha256(text.replace(own.encode(), b"", 1)).hexdigest() != own:
        return dict.fromkeys([MANIFEST, *wanted], "it was edited")
    made = MADE in plain and re.fullmatch(rb"([0-9a-f]{64}) [ *]libmodel\.so\n", present[MADE].read_bytes())
    found: dict[str, str | None] = {MANIFEST: None, MADE: None} if made else {MANIFEST: None}
    for name, path in present.items():
        if name not in found and (name in recorded or name in names):
            right = recorded.get(name), made and name == LIBRARY and made[1].decode()
            cause = "it was edited" if name in recorded else "no export wrote it"
            found[name] = None if name in plain and _checksum(path) in right else cause
    return found


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _parsed(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _is_as_dated(path: Path) -> bool:
    """For a bundle without checksums. Its export gave all files one date, some time after it had created them.

    A copy that drops dates would hide an edit, but its files are as old as their dates.
    """
    manifest = path.with_name(MANIFEST)
    dated, created = manifest.stat().st_mtime_ns, _creation_ns(manifest)
    return created is not None and abs(path.stat().st_mtime_ns - dated) < _SAME_MOMENT_NS < abs(
        created - dated
    )


def _creation_ns(path: Path) -> int | None:
    """`os.stat` does not give it on Linux."""
    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else None
