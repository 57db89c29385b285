import numpy as np
import pytest

from tests.cost.worlds import draft, static, world
from tuner.cost.evidence import Bout, Evidence, Timed
from tuner.cost.forecast import Forecast
from tuner.cost.scores import Scores
from tuner.cost.training import train


def held_out_scores(evidence):
    return Scores.of(train(evidence)[1], evidence)


def test_it_learns_what_the_roofline_does_not_know():
    scores = held_out_scores(world(120, lambda _, mark: 4 if mark > 0.6 else 1))
    assert scores.verdicts["roofline"].losing == scores.verdicts["always fuse"].losing == 0
    assert scores.verdicts["tvm"].winning == 0
    assert min(scores.verdicts[way].all for way in ("drafts", "sketches")) > 0.95
    assert scores.intervals["drafts"].decided > 0.7
    assert (scores.schedules["model"].pairs, scores.schedules["roofline"].pairs) == (1, 0.5)


def test_what_cannot_be_learned_scores_as_chance_and_gets_wide_intervals():
    """Each graph's mark is its own, so any leak between folds would show as skill."""
    evidence = world(200, lambda chance, _: chance.choice([1, 4, 3, 1.3]))
    model, forecast = train(evidence)
    held_out, seen = Scores.of(forecast, evidence), Forecast.of(model, evidence)

    def fit(speedups):
        return np.corrcoef(speedups, evidence.speedups)[0, 1]

    unseen_fit, seen_fit = (fit(evidence.speedups_given(each.kernels[1])) for each in (forecast, seen))
    assert max(unseen_fit, fit(forecast.speedups[1])) < 0.15 and seen_fit > 0.25
    assert held_out.intervals["drafts"].coverage >= 0.9 and held_out.intervals["drafts"].decided < 0.3


def test_intervals_are_narrow_where_the_model_is_sure():
    evidence = world(300, lambda chance, mark: chance.lognormvariate(0, 0.6 if mark > 0.5 else 0.01))
    forecast = train(evidence)[1]
    widths, is_wild = (
        (forecast.above - forecast.below)[1],
        evidence.fused.total(evidence.static[:, _HALO]) > 0.5,
    )
    assert np.median(widths[is_wild]) > 3 * np.median(widths[~is_wild])
    assert 0.91 <= Scores.of(forecast, evidence).intervals["drafts"].coverage <= 0.99


_HALO = static()._fields.index("halo")


def timed(graph, *trials):
    return Timed(graph, static(), 1, [(draft(estimate_log_ms=guess), ms) for guess, ms in trials])


def test_graphs_that_share_a_kernel_are_held_out_together():
    kernels = {name: timed(name[0], (0, 1)) for name in ("a1", "a2", "b1", "c1", "d1")}
    evidence = Evidence.of(
        kernels, [Bout("b", ["b1"], ["a1"], 2, True), Bout("c", ["c1"], ["gone"], 2, True)]
    )
    assert (evidence.graphs, len(evidence.speedups)) == (3, 1)
    assert sorted(np.flatnonzero(fold).tolist() for fold in evidence.folds(5)) == [[0, 1, 2], [3], [4]]


def test_scores_by_hand():
    kernels = {
        "fused": timed("g", (0, 4), (1, 1), (2, 1.01)),
        "split": timed("g", (1, 2), (2, 8)),
        "slow": timed("g", (3, 1)),
    }
    bouts = [
        Bout("g", ["fused"], ["split"], 2, False),
        Bout("g", ["fused"], ["split"], 0.5, False),
        Bout("g", ["slow"], ["split"], 0.1, True),
        Bout("g", ["slow"], ["split"], 1.05, True),
    ]
    evidence = Evidence.of(kernels, bouts)
    scores = Scores.of(Forecast.of(None, evidence), evidence)
    assert (scores.duels, scores.winning, scores.losing) == (4, 1, 2)
    assert scores.verdicts["roofline"].model_dump() == {"all": 0.6667, "winning": 1, "losing": 0.5}
    assert scores.verdicts["tvm"].model_dump() == {"all": 0.3333, "winning": 0, "losing": 0.5}
    intervals = scores.intervals["drafts"]
    assert (intervals.coverage, intervals.decided, intervals.losses_decided) == (0.5, 0.3333, 0.5)
    bands = [(band.lowest, band.duels, band.won) for band in intervals.calibration if band.duels]
    assert bands == [(0.9, 2, 0.5), (0.99, 2, 0.5)]
    ranking = scores.schedules["roofline"]
    assert (ranking.pairs, ranking.all_pairs, ranking.first_pick) == pytest.approx((0.3333, 0.5, 0.5))


def test_a_kernel_is_judged_by_a_start_and_never_by_what_timing_it_led_to():
    def kernel(*starts):
        return Timed("g", static(), 1, [(draft(is_start=is_start), 1) for is_start in starts])

    evidence = Evidence.of({"tuned": kernel(1, 1, 0), "borrowed": kernel(0, 0)}, [])
    assert evidence.likeliest_starts(np.array([3, 2, 1, 5, 4])).tolist() == [1, 4]
