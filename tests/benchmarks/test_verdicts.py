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
    counts, _, _, *rows, held, decided = summary(cases)
    assert counts.startswith("4 edges were timed. Fusing won by over 10% in 1, and lost in 2.")
    assert rows == [
        "| The model | 66.7% | 100.0% | 50.0% |",
        "| The roofline | 66.7% | 0.0% | 100.0% |",
        "| Always fuse | 33.3% | 100.0% | 0.0% |",
        "| TVM's rule | 33.3% | 0.0% | 50.0% |",
    ]
    assert "held 75.0%" in held and "3 clear cases, 2 got" in decided and "50.0% of those" in decided


def test_a_graph_counts_only_while_the_log_knows_nothing_of_it(request, monkeypatch, capsys):
    request.getfixturevalue("simulated")
    for name in ("FUSETUNE_HOME", "FUSETUNE_DATABASE_URL"):  # so that they are put back
        monkeypatch.setenv(name, "")
    monkeypatch.setattr("benchmarks.verdicts.drawn_graph", lambda _: chain("exp", "relu", shape=(8, 16)))
    main(["--graphs", "2", "--budget", "12"])
    output = capsys.readouterr().out
    assert "1 edges were timed. Fusing won by over 10% in 1," in output
    assert "| TVM's rule | 100.0% | 100.0% | none |" in output
