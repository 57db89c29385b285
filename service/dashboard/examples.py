"""The example graphs, which the wheel carries in this package and a checkout has at its top."""

from functools import cache
from pathlib import Path


@cache
def examples() -> dict[str, Path]:
    """By file name."""
    here = Path(__file__).parent
    folder = here / "example_graphs" if (here / "example_graphs").is_dir() else here.parents[1] / "examples"
    return {path.name: path for path in sorted(folder.glob("*")) if path.suffix != ".md" and path.is_file()}
