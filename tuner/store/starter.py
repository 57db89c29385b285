"""The models that ship with fusetune, each in a folder with the trials and duels that trained it."""

from __future__ import annotations

import lzma
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from tuner.cost.features import FEATURE_VERSION
from tuner.target.device import Roofline

FOLDER = Path(__file__).with_name("starters")
DATA = "trials.jsonl.xz"
PARTS = {
    "content": "schedules",
    "kernel_content": "kernels",
    "contest_content": "contests",
    "doubt_content": "doubt",
}
"""For each column of the table `models`, the file that holds its trees."""


class Card(BaseModel):
    feature_version: int
    trained_on: int
    devices: list[str]
    roofline: Roofline
    """Of one of those. It stands in for that of one which has not been probed."""
    command: str
    scores: dict[str, object]


@dataclass(frozen=True)
class Starter:
    folder: Path
    card: Card

    @property
    def data(self) -> Path:
        return self.folder / DATA

    @property
    def origin(self) -> str:
        """Tells this release's starter from another's."""
        return f"starter {sha256(self.card.model_dump_json().encode()).hexdigest()[:12]}"

    def contents(self) -> dict[str, bytes]:
        return {column: _decompressed(self._file(part)) for column, part in PARTS.items()}

    def write(self, contents: dict[str, bytes]) -> None:
        (self.folder / "card.json").write_text(self.card.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for column, part in PARTS.items():
            self._file(part).write_bytes(lzma.compress(contents[column]))

    def _file(self, part: str) -> Path:
        return self.folder / f"{part}.ubj.xz"


@cache
def _decompressed(path: Path) -> bytes:
    return lzma.decompress(path.read_bytes())


@cache
def starter_for(target: str) -> Starter | None:
    path = FOLDER / target / "card.json"
    card = Card.model_validate_json(path.read_bytes()) if path.exists() else None
    return Starter(path.parent, card) if card and card.feature_version == FEATURE_VERSION else None
