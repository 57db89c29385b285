"""Prints cost models and their scores for a person."""

from collections.abc import Iterator

from pydantic import BaseModel
from rich.console import Group, RenderableType
from rich.table import Column, Table

from fusetune.service.cli import figures
from fusetune.service.cli.page import plain_table, plain_text
from tuner.cost.scores import Scores
from tuner.store.models import ModelRow
from tuner.store.retraining import Evaluation, Succession

_WAYS = {
    "drafts": "model, from drafts",
    "sketches": "model, from static features",
    "roofline": "roofline",
    "tvm": "TVM's rule",
    "always fuse": "always fuse",
}


class Models(BaseModel):
    items: list[ModelRow]


def render_models(models: Models) -> RenderableType:
    if not models.items:
        return plain_text("The log has no such model. `fusetune model collect` and `train` make one.")
    table = plain_table(
        *map(Column, ("ID", "Target", "Status", "Origin", "Date")), *_right("Trials", "Verdicts", "Pairs")
    )
    for row in models.items:
        scores = row.held_out
        table.add_row(
            str(row.id),
            row.target,
            row.status if row.is_readable else f"feature version {row.feature_version}",
            "starter" if row.is_starter else "trained",
            f"{row.created_at:%Y-%m-%d}",
            f"{row.trained_on:,}",
            _share(scores and scores.verdicts["drafts"].all),
            _share(scores and scores.schedules["model"].pairs),
        )
    return Group(
        table, "", plain_text("Verdicts and pairs of schedules are those right on held-out graphs.", "dim")
    )


def render_evaluation(evaluation: Evaluation) -> RenderableType:
    model, since = evaluation.model, evaluation.since
    assert model.held_out is not None
    return Group(
        *_scores(f"Model {model.id}, on graphs held out in training", model.held_out),
        "",
        *(
            _scores("On graphs logged since", since)
            if since
            else [plain_text("No graph has been logged since.")]
        ),
    )


def render_succession(succession: Succession) -> RenderableType:
    model, holder = succession.model, succession.holder
    assert model.held_out is not None
    rival = f"model {holder.id}" if holder else "the roofline"
    if succession.scores and succession.holder_scores:
        graphs = figures.count(succession.scores.graphs, "graph")
        errors = f"{succession.scores.error:.3f}, against {succession.holder_scores.error:.3f} for {rival}"
        contest = f"On {graphs} that neither has seen, its error is {errors}."
    else:
        contest = f"The log has too few graphs that {rival} has not seen to compare the two."
    pinned = f"; {rival} is pinned" * bool(holder and holder.status == "pinned")
    spare = f"It is not in use{pinned}. `fusetune model use {model.id}` picks it."
    outcome = spare if model.status == "spare" else "It is now in use."
    return Group(
        *_scores(f"Model {model.id}, on held-out graphs", model.held_out),
        "",
        plain_text(f"{contest} {outcome}"),
    )


def _scores(title: str, scores: Scores) -> Iterator[RenderableType]:
    counts = ((scores.graphs, "graph"), (scores.trials, "trial"), (scores.duels, "duel"))
    yield plain_text(f"{title}: {', '.join(figures.count(*each) for each in counts)}", "bold")
    yield plain_text(f"Fusing won by over 10% in {scores.winning:,} duels, and lost so in {scores.losing:,}.")
    yield ""
    for table in (_verdicts(scores), _decisions(scores), _calibration(scores)):
        yield from (table, "") if table.rows else ()
    table = plain_table(Column("Schedules ranked by"), *_right("Pairs", "Close ones too", "First pick"))
    for name, ranking in scores.schedules.items():
        table.add_row(name, *map(_share, (ranking.pairs, ranking.all_pairs, ranking.first_pick)))
    yield table


def _verdicts(scores: Scores) -> Table:
    table = plain_table(Column("Quicker side named by"), *_right("All", "Wins", "Losses"))
    for way, hits in scores.verdicts.items():
        table.add_row(plain_text(_WAYS.get(way, way)), *map(_share, (hits.all, hits.winning, hits.losing)))
    return table


def _decisions(scores: Scores) -> Table:
    table = plain_table(Column("Verdicts of"), *_right("No tie", "Right", "Losses found", "Interval holds"))
    for way, each in scores.intervals.items():
        shares = each.decided, each.decided_right, each.losses_decided, each.coverage
        table.add_row(plain_text(_WAYS[way]), *map(_share, shares))
    return table


def _calibration(scores: Scores) -> Table:
    table = plain_table(Column("Chance of a side"), *_right("Won, from drafts", "Won, from static features"))
    for bands in zip(*(scores.intervals[way].calibration for way in ("drafts", "sketches")), strict=True):
        cells = (f"{_share(band.won)} of {band.duels:,}" if band.duels else "-" for band in bands)
        table.add_row(f"from {bands[0].lowest:.0%}", *cells)
    return table


def _right(*titles: str) -> list[Column]:
    return [Column(title, justify="right") for title in titles]


def _share(value: object) -> str:
    return f"{value:.1%}" if isinstance(value, float) else "-"
