"""The functions that `tuner` exports. docs/python.md describes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.bundle.folder import claim_folder
from tuner.bundle.write import require_exportable, require_supported, seconds_to_write, write_bundle
from tuner.collector import seldom_collecting
from tuner.dims import Dim, checked_dim, label
from tuner.disk import named
from tuner.errors import FusetuneError, InputError, UnavailableError
from tuner.explain.anatomy import Explain
from tuner.frontends.files import GraphFile, arrays_in, content_of
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.requests import constraints_of
from tuner.gate.baseline import parse_baseline
from tuner.gate.rule import judge
from tuner.graph.builder import blaming, some, typed
from tuner.graph.compressed import check_structure
from tuner.graph.foreign import lacks
from tuner.graph.graph import Graph
from tuner.graph.index_checks import check_known_indices
from tuner.graph.origin import Arrays
from tuner.graph.tensor import Array
from tuner.graph.work import require_work_to_check
from tuner.measure.memory import require_room_to_check, require_room_to_run
from tuner.options import Options
from tuner.ranged_session import RangedSession
from tuner.ranges.ranged import Ranged
from tuner.regions.request import (
    NotRunnable,
    is_for_runtime,
    require_readable_alone,
    require_runtime,
    require_suitable,
)
from tuner.regroup import Regrouping
from tuner.report import OnProgress, Report
from tuner.runtimes.race import require_comparable, require_installed
from tuner.search.budget import Budget
from tuner.search.site import Site
from tuner.session import Session

Baseline = str | Path | bytes | Report
"""An earlier report, or a file of its JSON, or that file's content."""


def load_graph(
    source: str | Path | bytes,
    *,
    name: str | None = None,
    format: str | None = None,
    dims: Mapping[str, Dim] | None = None,
    const: Sequence[str] = (),
    constants: Arrays | None = None,
    external_data: Mapping[str, str | Path] | None = None,
    runtime: str | None = None,
) -> Graph:
    """Reads a file, or a file's content.

    An ONNX model's external data is read from the files of `external_data`, by their names, and from nowhere else.
    Without that, it is read from the folder of a file, and content can refer to none.

    With the option `runtime`, all nodes may be foreign.
    """
    sizes = dims and {each: checked_dim(each, size) for each, size in dims.items()}
    return GraphFile(source, name, format, sizes, const, constants, external_data, runtime).graph()


@seldom_collecting()
def tune(
    graph: Graph,
    *,
    inputs: Arrays | None = None,
    export: str | Path | None = None,
    regroup: str | Path | None = None,
    baseline: Baseline | None = None,
    progress: OnProgress | None = None,
    explain: Explain | None = None,
    on_export_error: Callable[[FusetuneError], None] | None = None,
    job_id: str | None = None,
    **options: object,
) -> Report:
    """Searches and measures, unless the log already answers.

    With `on_export_error`, a failure to export or regroup is handed to that, and the report is made all the same.
    """
    chosen = Options.of(**options)
    budget = Budget(chosen.budget, progress)
    if is_for_runtime(graph, chosen, is_whole=export is not None or bool(chosen.against)):
        request = _ForRuntime(graph, chosen, budget, inputs, regroup, baseline, explain)
        try:
            return request.answer(export, on_export_error, job_id, searches=True)
        except NotRunnable as error:
            if chosen.runtime or chosen.against or graph.needs_runtime or not on_export_error:
                raise
            on_export_error(error)
            export = None
    require_readable_alone(graph)
    ranged = _ranged(graph, chosen, inputs=inputs, regroup=regroup, against=chosen.against)
    flow, given = Dataflow(graph, chosen.precision), _inputs(graph, inputs)
    constraints = constraints_of(flow, chosen)
    regrouped = _regrouping(graph, regroup, chosen, inputs, baseline)
    require_room_to_check(flow)
    require_work_to_check(graph)
    earlier, folder = _baseline(baseline), None
    _check_against(graph, chosen, tuning=True)
    require_installed(chosen.against)
    site = Site.local(chosen)
    if export is not None:
        with _handing_errors_to(on_export_error):
            require_exportable(graph, Path(export), chosen)
            folder, budget.reserved = Path(export), seconds_to_write(graph)
    site = site.for_run(graph.name, flow.key, job_id)
    if ranged:
        over = RangedSession(ranged, site, chosen, budget, baseline=earlier, explain=explain)
        over.tune(exporting=folder is not None)
        if folder:
            with _handing_errors_to(on_export_error):
                over.export(folder)
        over.measure_rules()
        return over.report()
    with Session(constraints, site, chosen, given, earlier) as session:
        if chosen.against:
            session.load_runtimes(budget)
        if not session.is_answered_by_log:
            session.search(budget)
        session.meet_baseline(budget)
        if folder:
            budget.report("writing the bundle")
            with _handing_errors_to(on_export_error):
                _export(session, folder, budget)
        session.race_runtimes(budget)
        report = _explained_report(session, explain)
        with _handing_errors_to(on_export_error):
            return regrouped(report)
        return report


@seldom_collecting()
def predict(
    graph: Graph,
    *,
    inputs: Arrays | None = None,
    regroup: str | Path | None = None,
    baseline: Baseline | None = None,
    **options: object,
) -> Report:
    """Answers from the log and the cost model. Nothing is compiled or run."""
    chosen = Options.of(**options)
    require_readable_alone(graph)
    ranged = _ranged(graph, chosen, inputs=inputs, regroup=regroup)
    flow = Dataflow(graph, chosen.precision)
    constraints = constraints_of(flow, chosen)
    regrouped = _regrouping(graph, regroup, chosen, inputs, baseline)
    require_room_to_run(flow)
    _check_against(graph, chosen, tuning=False)
    site, given = Site.described(chosen), _inputs(graph, inputs)
    if ranged:
        over = RangedSession(ranged, site, chosen, Budget(chosen.budget), baseline=_baseline(baseline))
        over.estimate(exporting=False)
        over.estimate_rules()
        return over.report()
    with Session(constraints, site, chosen, given, _baseline(baseline)) as session:
        return regrouped(session.report())


@seldom_collecting()
def build(
    graph: Graph,
    export: str | Path,
    *,
    inputs: Arrays | None = None,
    regroup: str | Path | None = None,
    baseline: Baseline | None = None,
    progress: OnProgress | None = None,
    explain: Explain | None = None,
    **options: object,
) -> Report:
    """Writes a bundle with no search."""
    chosen = Options.of(**options)
    if is_for_runtime(graph, chosen, is_whole=True):
        _check_against(graph, chosen, tuning=False)
        budget = Budget(chosen.budget, progress)
        return _ForRuntime(graph, chosen, budget, inputs, regroup, baseline, explain).answer(export)
    require_readable_alone(graph)
    ranged, budget = _ranged(graph, chosen, inputs=inputs, regroup=regroup), Budget(chosen.budget, progress)
    flow = Dataflow(graph, chosen.precision)
    constraints = constraints_of(flow, chosen)
    regrouped = _regrouping(graph, regroup, chosen, inputs, baseline)
    require_room_to_run(flow)
    _check_against(graph, chosen, tuning=False)
    site, given, earlier = Site.equipped(chosen), _inputs(graph, inputs), _baseline(baseline)
    require_exportable(graph, Path(export), chosen)
    if ranged:
        over = RangedSession(ranged, site, chosen, budget, baseline=earlier, explain=explain)
        over.estimate(exporting=True)
        over.export(Path(export))
        over.estimate_rules()
        return over.report()
    with Session(constraints, site, chosen, given, earlier) as session:
        _export(session, Path(export), budget)
        return regrouped(_explained_report(session, explain))


def check_request(
    graph: Graph,
    inputs: Arrays | None,
    options: Options,
    *,
    tuning: bool,
    baseline: Baseline | None = None,
    regroup: str | None = None,
) -> None:
    """Raises at once the InputError that `tune` would, or else `build`. Memory is for the worker to judge."""
    _baseline(baseline)
    if is_for_runtime(graph, options, is_whole=not (tuning and regroup) or bool(options.against)):
        require_suitable(graph, options, regroup=regroup)
        _inputs(graph, inputs, of_any_size=True)
        if not tuning:
            _check_against(graph, options, tuning=False)
    else:
        require_readable_alone(graph)
        _ranged(graph, options, inputs=inputs, regroup=regroup, against=options.against)
        _inputs(graph, inputs)
        _check_against(graph, options, tuning=tuning)
        if tuning:
            require_work_to_check(graph)
        else:
            require_supported(lacks(graph.operations))
    if options.device is not None:
        Site.described(options)
    flow = Dataflow(graph, options.precision)
    constraints = constraints_of(flow, options)
    if constraints.requests or options.precision != "float32":
        with suppress(UnavailableError):  # a worker may have the GPU that is missing here, and will judge
            Site.described(options).planner(constraints, rewrites=options.rewrites).rivals.require_possible()


@dataclass(frozen=True)
class _ForRuntime:
    """The arguments of `tune` or `build`, where ONNX Runtime is to run the model."""

    graph: Graph
    options: Options
    budget: Budget
    inputs: Arrays | None
    regroup: str | Path | None
    baseline: Baseline | None
    explain: Explain | None

    def answer(
        self,
        export: str | Path | None,
        on_export_error: Callable[[FusetuneError], None] | None = None,
        job_id: str | None = None,
        *,
        searches: bool = False,
    ) -> Report:
        from tuner.regions.session import RuntimeSession  # importing onnx is slow
        from tuner.regions.source import MODEL, WEIGHTS

        graph, options, folder = self.graph, self.options, None
        require_suitable(graph, options, regroup=self.regroup)
        flow, given = Dataflow(graph, options.precision), _inputs(graph, self.inputs, of_any_size=True)
        constraints_of(flow, options)
        earlier = _baseline(self.baseline)
        require_runtime(graph, options)
        require_installed(options.against)
        site = (
            Site.local(options).for_run(graph.name, flow.key, job_id) if searches else Site.equipped(options)
        )
        if export is not None:
            with _handing_errors_to(on_export_error):
                claim_folder(Path(export), (MODEL, WEIGHTS))
                folder = Path(export)
        with RuntimeSession(graph, site, options, self.budget, given, explains=bool(self.explain)) as session:
            session.tune_regions(searches=searches)
            session.settle()
            report = session.report(flow.key)
            report.comparison = judge(earlier, report, options) if earlier else None
            if folder:
                with _handing_errors_to(on_export_error):
                    session.export(folder, report)
            if self.explain:
                self.explain(session.anatomy())
            return report


def _ranged(graph: Graph, options: Options, **for_one_size: object) -> Ranged | None:
    """None if no dimension has a range. Otherwise none of the options `for_one_size` may be given."""
    if not (graph.origin and (ranges := graph.origin.ranges)):
        return None
    for option, value in for_one_size.items():
        if value:
            raise InputError(f"option {option}: it is for one size, and {label(ranges)} is a range")
    ranged = Ranged(graph, takes_turns=options.target == "cpu")
    lengths = [size for each in ranged.inputs for size in each.shape]
    for name, (low, high) in ranges.items():
        ends = [[end if other == name else top for other, (_, top) in ranges.items()] for end in (low, high)]
        if low < high and all(size.at(ends[0]) == size.at(ends[1]) for size in lengths):
            raise InputError(f"option dim: no input has a dimension {name!r}, so it cannot have a range")
    return ranged


def _check_against(graph: Graph, options: Options, *, tuning: bool) -> None:
    if options.against:
        if not tuning:
            raise InputError("option against: only `tune` times anything")
        require_comparable(graph)


def _regrouping(
    graph: Graph, destination: str | Path | None, options: Options, *others: object
) -> Callable[[Report], Report]:
    if destination is None:
        return lambda report: report
    return Regrouping(GraphFile.of(graph), Path(destination), options.plan, others).write


def _baseline(source: Baseline | None) -> Report | None:
    if source is None:
        return None
    content = source.model_dump_json().encode() if isinstance(source, Report) else content_of(source)
    try:
        return parse_baseline(content)
    except InputError as error:
        raise InputError(f"option baseline: {error}") from None


@contextmanager
def _handing_errors_to(handler: Callable[[FusetuneError], None] | None) -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        if not (handler and isinstance(error := named(cause), FusetuneError)):
            raise
        handler(error)


def _explained_report(session: Session, explain: Explain | None) -> Report:
    report = session.report()
    if explain:
        explain(session.anatomy())
    return report


def _export(session: Session, folder: Path, budget: Budget) -> None:
    program, checked = session.exportable(budget)
    graph, site = session.flow.graph, session.site
    write_bundle(folder, graph, program, session.options, site.rig.device, site.c_compiler, checked=checked)


def _inputs(graph: Graph, source: Arrays | None, *, of_any_size: bool = False) -> dict[str, Array]:
    """With `of_any_size`, ranges leave the shapes to the caller."""
    is_ranged = of_any_size and bool(graph.origin and graph.origin.ranges)
    declared = {tensor.name: tensor for tensor in graph.inputs}
    given = {}
    for name, value in arrays_in(source).items():
        if name not in declared:
            raise InputError(
                f"values are given for {name!r}, but the inputs are {some(list(declared)) or 'none'}"
            )
        with blaming(f"input {name!r}"):
            given[name] = typed(value, declared[name].dtype)
            if not is_ranged and given[name].shape != declared[name].shape:
                raise InputError(f"its shape is {list(declared[name].shape)}, not {list(given[name].shape)}")
    if is_ranged:
        return given
    check_structure(graph, given)
    if given:
        check_known_indices(graph, given)
    return given
