import pytest

from tests.store.exports import SAMPLE, device, first, write
from tuner.errors import InputError
from tuner.measure.statistics import Ratio
from tuner.store.exchange import import_log
from tuner.store.filters import DuelFilter, TrialFilter
from tuner.store.queries import find_duels, find_trials


def test_trials_come_newest_first_however_they_arrived(engine, tmp_path):
    import_log(engine, SAMPLE)
    other = device(name="Other", threads=8)
    old = first("trial", device_key=other["key"], graph_key=None, created_at="2024-01-01T00:00:00Z")
    import_log(engine, write(tmp_path / "old", other, old))

    def ids(**filter):
        return [row.id for row in find_trials(engine, TrialFilter.of(**filter)).rows]

    assert ids() == ids(target="cpu") == ids(since="0001-01-01") == [4, 3, 2, 1, 5]
    assert ids(target="cuda") == ids(graph="0" * 32) == []
    assert ids(device="Other") == [5]
    assert ids(status="compile_error") == ids(since="2025-03-01T13:00:08+01:00") == [4]
    assert ids(since="20250301") == [4, 3, 2, 1]
    assert ids(kernel=old["kernel_key"][:6].upper(), graph=first("trial")["graph_key"][:6]) == [4, 1]
    assert find_trials(engine, TrialFilter(device="Other")).rows[0].threads == 8
    limited = [find_trials(engine, TrialFilter(), limit) for limit in (4, 5)]
    assert [(len(found.rows), found.more) for found in limited] == [(4, True), (5, False)]


def test_duels_are_judged_as_in_a_report_and_filtered(engine, tmp_path):
    ratios = [(1.9, 2, 2.1), (0.4, 0.5, 0.6), (0.8, 1.2, 1.4), (1.01, 1.02, 1.03), (1.01, 1.02, 1.04)]
    duels = [first("duel", low=low, speedup=value, high=high) for low, value, high in ratios]
    duels[0] |= {"producer": "gather", "producer_kind": "opaque", "fused_kernels": ["a" * 32]}
    duels[1] |= {"consumer": "gather", "consumer_kind": "opaque", "split_kernels": ["b" * 32, "a" * 32]}
    import_log(engine, write(tmp_path / "duels", *duels))

    def ids(**filter):
        return sorted(row.id for row in find_duels(engine, DuelFilter.of(**filter)).rows)

    for row in find_duels(engine, DuelFilter()).rows:
        assert (row.verdict == "tie") == Ratio(value=row.speedup, low=row.low, high=row.high).is_tie
    assert [ids(verdict=verdict) for verdict in ("fuse", "split", "tie")] == [[1, 5], [2], [3, 4]]
    assert ids(operator="gather") == ids(kernel="aaaaaa") == [1, 2]
    assert (ids(kinds="opaque,*"), ids(kinds="*, opaque"), ids(kinds="opaque,opaque")) == ([1], [2], [])


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ({"since": "2025"}, "option since: '2025' is no time"),
        ({"graph": "%"}, "option graph"),
        ({"kinds": "injective"}, "option kinds: give"),
        ({"kinds": "reduce,*"}, "a kind is one of"),
        ({"status": "ok"}, "option status: it does not apply"),
        ({"device": "Missing"}, "no device named 'Missing'"),
    ],
)
def test_a_filter_that_could_never_match_is_refused(engine, filter, cause):
    with pytest.raises(InputError, match=cause):
        find_duels(engine, DuelFilter.of(**filter))
