"""Drawing nets and plans, with every name as plain text. It needs pydot, and Graphviz to render."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from brew.errors import optional_module, warn
from brew.graph.net import Net
from brew.proto.caffe2_pb2 import ExecutionStep, NetDef, OperatorDef, PlanDef
from brew.summary.picture import quoted

__all__ = [
    "BLOB_STYLE",
    "OP_STYLE",
    "GetBlobNodeProducer",
    "GetGraphPngSafe",
    "GetOpNodeProducer",
    "GetOperatorMapForPlan",
    "GetPlanGraph",
    "GetPydotGraph",
    "GetPydotGraphMinimal",
]

Drawable = Net | NetDef | Iterable[OperatorDef]
OpNodeProducer = Callable[[OperatorDef, int], Any]
BlobNodeProducer = Callable[..., Any]

OP_STYLE = {"shape": "box", "color": "#0F9D58", "style": "filled", "fontcolor": "#FFFFFF"}
BLOB_STYLE = {"shape": "octagon"}


def _pydot() -> Any:
    return optional_module("pydot", extra="drawing")


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> OpNodeProducer:
    """Makes operators' nodes, with these Graphviz attributes and perhaps the outputs' names."""

    def produce(op: OperatorDef, op_id: int) -> Any:
        title = f"{op.name}/{op.type}" if op.name else op.type
        text = quoted("\n".join([f"{title} (op#{op_id})", *(op.output if append_output else ())]))
        return _pydot().Node(text, **{"label": text, **kwargs})

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> BlobNodeProducer:
    """Makes blobs' nodes, with these Graphviz attributes."""
    return lambda node_name, label: _pydot().Node(node_name, label=label, **kwargs)


def _start(drawable: Drawable, name: str | None, rankdir: str) -> tuple[Any, list[OperatorDef]]:
    # A net or a model has `Proto`.
    source: Any = drawable.Proto() if hasattr(drawable, "Proto") else drawable
    if isinstance(source, NetDef):
        name, source = name or source.name, source.op
    return _pydot().Dot(quoted(name or "unnamed"), rankdir=rankdir), list(source)


def GetPydotGraph(
    operators_or_net: Drawable,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: OpNodeProducer | None = None,
    blob_node_producer: BlobNodeProducer | None = None,
) -> Any:
    """A `pydot.Dot` with a node for each operator, and one for each write of a blob."""
    graph, operators = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    blob_node = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    edge = _pydot().Edge
    latest: dict[str, Any] = {}
    versions: Counter[str] = Counter()

    def add_blob(blob: str) -> Any:
        latest[blob] = blob_node(quoted(f"{blob}#{versions[blob]}"), label=quoted(blob))
        versions[blob] += 1
        graph.add_node(latest[blob])
        return latest[blob]

    for position, definition in enumerate(operators):
        graph.add_node(node := op_node(definition, position))
        for blob in filter(None, definition.input):
            graph.add_edge(edge(latest[blob] if blob in latest else add_blob(blob), node))
        for blob in definition.output:
            graph.add_edge(edge(node, add_blob(blob)))
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Drawable,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: OpNodeProducer | None = None,
) -> Any:
    """A `pydot.Dot` of operators alone. `minimal_dependency` leaves out edges that others imply."""
    graph, operators = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    nodes: list[Any] = []
    writers: dict[str, int] = {}
    ancestors: list[set[int]] = []
    for position, definition in enumerate(operators):
        nodes.append(op_node(definition, position))
        graph.add_node(nodes[-1])
        parents = {writers[blob] for blob in definition.input if blob in writers}
        implied = {each for parent in parents for each in ancestors[parent]}
        ancestors.append(parents | implied if minimal_dependency else set())
        for parent in sorted(parents - implied):
            graph.add_edge(_pydot().Edge(nodes[parent], nodes[-1]))
        writers |= dict.fromkeys(definition.output, position)
    return graph


def GetPlanGraph(plan_def: PlanDef, name: str | None = None, rankdir: str = "TB") -> Any:
    """A `pydot.Dot` in which each step points to its substeps and nets, numbered in order."""
    pydot = _pydot()
    graph = pydot.Dot(quoted(name or plan_def.name or "unnamed"), rankdir=rankdir)

    def add(path: str, label: str, children: Iterable[ExecutionStep | str], **style: str) -> None:
        graph.add_node(pydot.Node(path, label=quoted(label), **style))
        for index, child in enumerate(children):
            if isinstance(child, str):
                add(f"{path}_{index}", child, (), shape="box")
            else:
                add(f"{path}_{index}", child.name, [*child.network, *child.substep], **OP_STYLE)
            graph.add_edge(pydot.Edge(path, f"{path}_{index}", label=str(index + 1)))

    add("plan", plan_def.name, plan_def.execution_step)
    return graph


def GetOperatorMapForPlan(plan_def: PlanDef) -> dict[str, Any]:
    """The operators of each of a plan's nets, under `<plan>_<net>`."""
    return {
        f"{plan_def.name}_{net.name or f'network_{index}'}": net.op
        for index, net in enumerate(plan_def.network)
    }


def GetGraphPngSafe(func: Callable[..., Any], *args: Any, **kwargs: Any) -> bytes | None:
    """The PNG of the graph that `func` returns. If it cannot be drawn, a warning and None."""
    try:
        return func(*args, **kwargs).create_png()
    except Exception as error:
        warn(f"The graph could not be drawn: {error}")
        return None
