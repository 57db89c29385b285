import tuner
from benchmarks.verdicts import Case, main, summary
from tests.search.conftest import simulated  # noqa: F401
from tests.search.graphs import chain
from tuner.report import Fusion


def said(verdict, speedup=None, *interval):
    edge = {"producer": "a", "consumer": "b", "kinds": ("", ""), "how": None, "reason": ""}
    return Fusion(**edge, verdict=verdict, speedup=speedup, interval=interval or None, source="predicted")


def test_the_shares_by_hand():
    fuse, tie, illegal = said("fuse", 2, 1.5, 3), said("tie", 0.9, 0.5, 1.2), said("illegal")
    cases = [
        Case(2.0, fuse, tie, False),
        Case(0.8, fuse, tie, True),
        Case(0.6, tie, illegal, False),
        Case(1.05, tie, fuse, True),
    ]
    counts, _, _, *rows, held, decided, split = summary(cases)
    assert counts.startswith("4 edges were timed. Fusing won by over 10% in 1, and lost in 2.")
    assert rows == [
        "| The model | 66.7% | 100.0% | 50.0% |",
        "| The roofline | 66.7% | 0.0% | 100.0% |",
        "| Always fuse | 33.3% | 100.0% | 0.0% |",
        "| TVM's rule | 33.3% | 0.0% | 50.0% |",
    ]
    assert "held 75.0%" in held and "3 clear cases, 2 got" in decided and "50.0% of those" in decided
    assert "called 0.0% of the losses" in split
    assert (
        "called 50.0% of the losses" in [*summary([cases[1], Case(0.5, said("split", 0.6), tie, True)])][-1]
    )


def test_every_graph_is_predicted_before_any_is_tuned(request, monkeypatch, capsys):
    request.getfixturevalue("simulated")
    for name in ("FUSETUNE_HOME", "FUSETUNE_DATABASE_URL"):  # so that they are put back
        monkeypatch.setenv(name, "")
    monkeypatch.setattr(
        "benchmarks.verdicts.drawn_graph", lambda _, style: chain("exp", "relu", shape=(8, 16))
    )
    predicted, predict = [], tuner.predict
    monkeypatch.setattr(tuner, "predict", lambda *a, **k: predicted.append(predict(*a, **k)) or predicted[-1])
    main(["--graphs", "2", "--budget", "12"])
    output = capsys.readouterr().out
    assert [report.fusions[0].source for report in predicted] == ["predicted"] * 2
    assert "2 edges were timed. Fusing won by over 10% in 2," in output
    assert "| TVM's rule | 100.0% | 100.0% | none |" in output
