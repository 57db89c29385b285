"""Collects a starter's data on a quiet machine, trains on it, and prints how the model does on what was held out.

python -m benchmarks.collection FOLDER --minutes 35 resnet:resnet50.onnx bert:minilm.onnx:batch=1,seq=16..256

Run it again to go on where it stopped. The starter is written to FOLDER/starter.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.collection.journal import Journal, Visit, visits_of
from benchmarks.collection.real import Model
from benchmarks.collection.visits import Collection, local_devices
from benchmarks.starter import make_starter
from tuner.cost.scores import CLEAR
from tuner.errors import FusetuneError
from tuner.settings import Settings
from tuner.store.database import connect
from tuner.store.exchange import export_log, import_log
from tuner.store.starter import DATA, FOLDER


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.collection",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("folder", type=Path, help="for the log and the journal")
    parser.add_argument("models", nargs="*", metavar="FAMILY:FILE[:DIMS[:PRECISION]]")
    parser.add_argument("--minutes", type=float, default=35, help="of collecting, with those of earlier runs")
    parser.add_argument("--fresh-only", action="store_true", help="add none of the present starter's data")
    options = parser.parse_intermixed_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(FUSETUNE_HOME=str(options.folder / "home"), FUSETUNE_DATABASE_URL="")
    journal = Journal(options.folder / "journal.jsonl")
    try:
        models = list(map(Model.parse, options.models))
        earlier = len(visits_of(FOLDER / "cpu"))
        for visit in Collection(
            journal, models, local_devices(), 60 * options.minutes, earlier=earlier
        ).run():
            minutes = sum(each.seconds for each in journal.visits) / 60
            said = f"{minutes:5.1f} min  {visit.kind} {visit.name}: {_harvest([visit])}"
            print(said, *filter(None, [visit.problem]), sep="; ", file=sys.stderr)
        print(f"{len(journal.visits):,} graphs: {_harvest(journal.visits)}\n", flush=True)
        _train(options.folder, journal, models, with_earlier=not options.fresh_only)
    except FusetuneError as error:
        parser.exit(2, f"{error}\n")


def _harvest(visits: Sequence[Visit]) -> str:
    speedups = [each for visit in visits for each in visit.speedups]
    won, lost = sum(each > 2**CLEAR for each in speedups), sum(each < 2**-CLEAR for each in speedups)
    return f"{sum(visit.trials for visit in visits):,} trials, {len(speedups):,} duels, {won:,} won, {lost:,} lost"


def _train(folder: Path, journal: Journal, models: Sequence[Model], *, with_earlier: bool) -> None:
    """In a log of its own, so that the collection's can go on. The fresh trials come first, and are the last to go."""
    minutes = sum(visit.seconds for visit in journal.visits) / 60
    families = ", ".join(dict.fromkeys(f"{model.file.stem} ({model.family})" for model in models))
    command = f"python -m benchmarks.collection --minutes {minutes:.0f}, with {families or 'no model'}"
    with TemporaryDirectory() as scratch:
        export_log(connect(Settings().database), fresh := Path(scratch, "fresh.jsonl"))
        engine = connect(f"sqlite:///{scratch}/merged.db")
        for export in (fresh, *[FOLDER / "cpu" / DATA] * with_earlier):
            import_log(engine, export)
        visits = [*journal.visits, *visits_of(FOLDER / "cpu")]
        print(*make_starter(engine, "cpu", folder / "starter", command, visits), sep="\n")
        engine.dispose()


if __name__ == "__main__":
    main()
