import json
from itertools import count

import numpy as np
import onnx
import pytest

from benchmarks.collection.data import write_trimmed
from benchmarks.collection.held_out import HeldOut
from benchmarks.collection.journal import REAL, Journal, PlanKernel, Visit, WholePlan
from benchmarks.collection.real import Model
from benchmarks.collection.visits import Collection
from tests.cost.worlds import world
from tests.search.conftest import simulated  # noqa: F401
from tests.search.graphs import chain
from tests.training.test_collect import logged
from tuner.cost.features import FEATURE_VERSION
from tuner.cost.forecast import Forecast
from tuner.errors import InputError
from tuner.options import Options
from tuner.settings import Settings
from tuner.store import tables
from tuner.store.database import connect
from tuner.store.evidence import Gathering
from tuner.store.exchange.files import read_lines
from tuner.target.cpus import nominal_cpu


@pytest.fixture
def file(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 16] x) => (float[n, 16] y) {t = Abs(x) y = Neg(t)}'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "small.onnx")
    return path


def test_a_model_is_named_with_its_family_and_sizes(file):
    model = Model.parse(f"family:{file}:n=4..64:bfloat16")
    sizes = {model.drawn(seed)[1].graph.inputs[0].shape[0] for seed in range(8)}
    assert model.precision == "bfloat16" and len(sizes) > 4 and 4 <= min(sizes) <= max(sizes) <= 64
    for text in (str(file), "family:missing.onnx", f"family:{file}:n", f"family:{file}::float8"):
        with pytest.raises(InputError):
            Model.parse(text)


@pytest.mark.long
def test_a_collection_keeps_to_its_time_resumes_and_holds_families_out(request, file, tmp_path, monkeypatch):
    request.getfixturevalue("simulated")
    monkeypatch.setattr("benchmarks.collection.visits.drawn_graph", lambda seed, style: chain("exp", "relu"))
    (junk := tmp_path / "junk.onnx").write_text("junk")
    models = [Model.parse(f"family:{each}") for each in (f"{file}:n=4", f"{file}:n=8", junk)]

    def run(seconds):
        journal = Journal(tmp_path / "journal.jsonl")
        return list(Collection(journal, models, [Options(threads=1)], seconds, count().__next__).run())

    (first,) = run(1)
    assert (first.kind, first.name, first.problem) == (REAL, "small n=4", None)
    assert first.speedups == [pytest.approx(2, rel=0.01)] and [k.count for k in first.plan.kernels] == [1]
    assert run(1) == []
    later = run(16)
    second, broken, again, last = (visit for visit in later if visit.kind == REAL)
    assert second.name == "small n=8" and broken.problem
    assert (again.name, again.speedups, again.problem) == (first.name, [], None)
    assert (last.name, last.speedups, last.problem) == (second.name, [], None)
    assert sum(visit.seconds for visit in (first, *later[:-1])) < 16 and len(logged(tables.duels)) >= 3
    gathering = Gathering()
    gathering.add_log(connect(Settings().database), "cpu")
    families = {visit.graph_key: visit.family for visit in (first, *later) if visit.family}
    assert (gathering.evidence.graphs, gathering.evidence_with(families).graphs) == (3, 2)


def test_the_data_keeps_its_first_graphs_whole(tmp_path):
    def measured(graph):
        keys = {"graph_key": graph, "device_key": "z"}
        trial = {"record": "trial", "kernel_key": graph, **keys}
        yield from ({**trial, "feature_version": version} for version in (FEATURE_VERSION, 1))
        yield from ({"record": kind, **keys} for kind in ("duel", "tuning"))

    graphs = list("abcdefgh")
    records = [{"record": "header"}, {"record": "device", "key": "z"}]
    records += [{"record": "kernel", "key": graph} for graph in graphs]
    records += [record for graph in graphs for record in measured(graph)]
    (export := tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, records)))
    write_trimmed(export, path := tmp_path / "some.jsonl", most_bytes=800)
    kept = [json.loads(line) for _, line in read_lines(path)]
    assert path.stat().st_size <= 800
    assert [r["record"] for r in kept] == ["header", "device", *["kernel"] * 3, *["trial", "duel"] * 3]
    assert {r["graph_key"] for r in kept[5:]} == set("abc")


def test_the_data_keeps_three_digits_of_a_feature_but_all_of_an_estimate(tmp_path):
    features = {"estimate_log_ms": -4.56789, "graph_weight_bytes": 123456789, "moves": 0.123456}
    trial = {"record": "trial", "graph_key": "a", "steady_ms": 1.23456, "features": features}
    (export := tmp_path / "all.jsonl").write_text(json.dumps(trial))
    write_trimmed(export, path := tmp_path / "some.jsonl")
    assert json.loads(path.read_text()) == trial | {"features": features | {"moves": 0.123}}


@pytest.mark.long
def test_the_table_by_hand():
    """The forecast is the roofline's, which always fuses. On avx512, all takes four times as long."""
    evidence = world(24, lambda _, mark: 4 if mark > 0.6 else 1, noise=0.01)
    is_wide = np.arange(72) >= 36
    evidence.times[is_wide[evidence.kernel_of]] += 2
    origins = [(f"k{n}", "avx512" if is_wide[n] else "avx2", str(n // 3)) for n in range(72)]
    plan = WholePlan(
        ms=5, kernels=[PlanKernel(key="k0", count=3, least_ms=0), PlanKernel(key="k1", count=1, least_ms=2)]
    )
    visits = [Visit(kind="ragged", name="", graph_key=str(n)) for n in range(1, 24)]
    visits.append(Visit(kind=REAL, name="net", graph_key="0", device_key="avx2", plan=plan))
    devices = {isa: nominal_cpu(isa, 2) for isa in ("avx2", "avx512")}
    lines = list(HeldOut(evidence, Forecast.of(None, evidence), origins, devices, visits).tables())
    rows = {cells[0]: cells[1:] for line in lines if (cells := line.strip("| ").split(" | "))}
    losses = int((evidence.speedups < 0).sum())
    assert rows["All"][:2] == ["24", str(losses)] and rows["All"][5:8] == [f"{1 - losses / 24:.1%}"] * 3
    assert (rows["Real models"][0], rows["Ragged graphs"][0]) == ("1", "23")
    near = [float(rows[f"avx512 unseen, {way}"][-1].rstrip("%")) for way in ("as trained", "after 40 graphs")]
    assert near[0] < 20 and near[1] > 50
    assert rows["net"] == ["avx2, 2", "5", "5"] and "for 1 of 1 models" in "".join(lines)
