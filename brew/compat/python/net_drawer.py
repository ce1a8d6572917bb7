"""Drawing nets and plans. It needs pydot, and Graphviz to make a picture."""

from collections.abc import Callable
from typing import Any

from brew.errors import warn
from brew.graph.drawing import (
    BLOB_STYLE,
    OP_STYLE,
    GetBlobNodeProducer,
    GetOpNodeProducer,
    GetPlanGraph,
    GetPydotGraph,
    GetPydotGraphMinimal,
)
from brew.proto.caffe2_pb2 import PlanDef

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
