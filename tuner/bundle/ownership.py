"""Which files of a folder an export wrote, and nobody has edited since."""

import ctypes
import json
import os
import re
import struct
from collections.abc import Collection
from hashlib import file_digest, sha256
from pathlib import Path

MANIFEST, LIBRARY = "manifest.json", "libmodel.so"
MADE = ".made.sha256"
"""The Makefile puts the checksum of the library that it built here."""
_EDITED, _FOREIGN = "it was edited", "no export wrote it"
_DOUBTFUL = "the manifest has no checksums to show that it is unedited"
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
    present = sorted(path.name for path in folder.iterdir())
    wanted, text = [name for name in present if name in names], _content(folder / MANIFEST)
    match _parsed(text):
        case {"files": dict(recorded)}:
            own = str(recorded.get(MANIFEST))
            if sha256(text.replace(own.encode(), b"", 1)).hexdigest() != own:
                return dict.fromkeys([MANIFEST, *wanted], _EDITED)
            return _by_checksums(folder, recorded, [n for n in present if n in recorded or n in names])
        case {"format": 1, "kernels": _, "checked": _}:
            return {name: None if _is_as_dated(folder / name) else _DOUBTFUL for name in wanted}
    return dict.fromkeys(wanted, _FOREIGN)


def _by_checksums(folder: Path, recorded: dict[str, str], names: list[str]) -> dict[str, str | None]:
    """Given a manifest that is unedited."""
    right = {name: {checksum} for name, checksum in recorded.items()}
    found: dict[str, str | None] = {MANIFEST: None}
    if made := re.fullmatch(rb"([0-9a-f]{64}) [ *]libmodel\.so\n", _content(folder / MADE)):
        right.setdefault(LIBRARY, set()).add(made[1].decode())
        found[MADE] = None
    for name in names:
        if name not in right:
            found[name] = _FOREIGN
        elif name not in found:
            found[name] = (
                None if _is_plain(folder / name) and _checksum(folder / name) in right[name] else _EDITED
            )
    return found


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _content(path: Path) -> bytes:
    return path.read_bytes() if _is_plain(path) else b""


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _parsed(text: bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_as_dated(path: Path) -> bool:
    """For a bundle without checksums. Its export gave all files one date, some time after it had created them.

    A copy that drops dates would hide an edit, but its files are as old as their dates.
    """
    manifest = path.with_name(MANIFEST)
    dated, created = manifest.stat().st_mtime_ns, _creation_ns(manifest)
    has_first_dates = created is not None and abs(created - dated) > _SAME_MOMENT_NS
    return has_first_dates and _is_plain(path) and abs(path.stat().st_mtime_ns - dated) < _SAME_MOMENT_NS


def _creation_ns(path: Path) -> int | None:
    """`os.stat` does not give it on Linux."""
    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else None
