"""Makes the starter model of a target from all that the log holds for it, and prints its held-out scores.

FUSETUNE_HOME=empty fusetune model collect --seed 0 --trials 15000
FUSETUNE_HOME=empty python -m benchmarks.starter cpu "fusetune model collect --seed 0 --trials 15000"
"""

import argparse
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from benchmarks.collection.data import write_trimmed
from benchmarks.collection.held_out import HeldOut
from benchmarks.collection.journal import Visit, visits_of, write_visits
from tuner.cost.features import FEATURE_VERSION
from tuner.cost.scores import Scores
from tuner.cost.training import can_train, train
from tuner.errors import InputError
from tuner.settings import Settings
from tuner.store.database import connect
from tuner.store.devices import known_rigs
from tuner.store.evidence import Gathering, renew_features
from tuner.store.exchange import LogFilter, export_log
from tuner.store.models import contents_of, scores_of
from tuner.store.starter import DATA, FOLDER, Card, Starter


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.starter", description=__doc__)
    parser.add_argument("target", choices=["cpu", "cuda"])
    parser.add_argument("command", help="that filled the log, for the record")
    parser.add_argument("--to", type=Path, metavar="FOLDER", help="in place of the package's own starter")
    options = parser.parse_args(arguments)
    folder = options.to or FOLDER / options.target
    engine, visits = connect(Settings().database), visits_of(FOLDER / options.target)
    print(*make_starter(engine, options.target, folder, options.command, visits), sep="\n")


def make_starter(
    engine: sa.Engine, target: str, folder: Path, command: str, visits: Sequence[Visit]
) -> Iterator[str]:
    """Writes it, and returns the lines of its scores. `visits` tell the kinds and families of graphs."""
    folder.mkdir(parents=True, exist_ok=True)
    renew_features(engine, target)
    with TemporaryDirectory() as scratch:
        export_log(engine, export := Path(scratch, "log.jsonl"), LogFilter.of(target=target))
        write_trimmed(export, folder / DATA)
    gathering = Gathering()
    gathering.add_export(folder / DATA, up_to=inf)
    graphs = {graph for _, _, graph in gathering.origins}
    visits = [visit for visit in visits if visit.graph_key in graphs]
    evidence = gathering.evidence_with({visit.graph_key: visit.family for visit in visits if visit.family})
    if not can_train(evidence):
        raise InputError(
            f"{len(evidence.speedups)} duels in {evidence.graphs_with_duels} families are too few"
        )
    model, forecast = train(evidence)
    known = {rig.key: rig for rig in known_rigs(engine)}
    rigs = [known[key] for key in dict.fromkeys(device for _, device, _ in gathering.origins)]
    card = Card(
        feature_version=FEATURE_VERSION,
        trained_on=model.trained_on,
        devices=[f"{r.device.id}, {r.device.threads} threads; {r.compiler}" for r in rigs],
        roofline=max(rigs, key=lambda rig: rig.device.threads).device.roofline,
        command=command,
        scores=scores_of(model, Scores.of(forecast, evidence)),
    )
    Starter(folder, card).write(contents_of(model))
    write_visits(folder, visits)
    return HeldOut(
        evidence, forecast, gathering.origins, {rig.key: rig.device for rig in rigs}, visits
    ).tables()


if __name__ == "__main__":
    main()
