"""Whether a request is one for ONNX Runtime, and whether it can be. It imports neither onnx nor the runtime."""

from tuner.errors import InputError, UnavailableError
from tuner.graph.builder import listing
from tuner.graph.foreign import lacks
from tuner.graph.graph import Graph
from tuner.options import Options
from tuner.runtimes import installed_runtimes


class NotRunnable(InputError):
    """ONNX Runtime cannot run the model. It can be tuned all the same, without an export."""


def is_for_runtime(graph: Graph, options: Options, *, is_whole: bool) -> bool:
    """`is_whole` says that the request needs all nodes to run, as an export does."""
    is_wanted = bool(graph.needs_runtime or (is_whole and graph.is_onnx and lacks(graph.operations)))
    return options.runtime is not None or (is_wanted and options.target == "cpu")


def require_readable_alone(graph: Graph) -> None:
    """Raises InputError."""
    if graph.needs_runtime:
        raise InputError(f"{graph.needs_runtime}. As it is, the model can only be tuned inside ONNX Runtime")


def require_suitable(graph: Graph, options: Options, *, regroup: object) -> None:
    """Raises InputError."""
    if not (graph.is_onnx and graph.origin):
        raise InputError("option runtime: ONNX Runtime reads ONNX files, and this graph is none")
    clashes = {
        "regroup": regroup and "it writes the whole graph's groups; give it in a command with no export",
        "bind_constants": options.bind_constants and "the weights stay in model.onnx",
        "plan": options.plan == "submitted" and "regions do not keep the groups of 'submitted'",
    }
    for option, cause in clashes.items():
        if cause:
            raise InputError(f"option {option}: not for a model that runs in ONNX Runtime: {cause}")


def require_runtime(graph: Graph, options: Options) -> None:
    if "onnxruntime" not in installed_runtimes():
        advice = "is not installed. Run `pip install onnxruntime`"
        if options.runtime:
            raise UnavailableError(f"option runtime: onnxruntime {advice}")
        raise not_runnable(graph, advice)


def not_runnable(graph: Graph, fault: str) -> NotRunnable:
    if graph.needs_runtime:
        return NotRunnable(f"{graph.needs_runtime}. ONNX Runtime would run it as it is, but {fault}")
    if lacking := lacks(graph.operations):
        start = f"the graph can be tuned, but not exported; not supported: {listing(lacking)}"
        return NotRunnable(f"{start}. ONNX Runtime would run those nodes, but {fault}")
    return NotRunnable(f"option runtime: ONNX Runtime {fault}")
