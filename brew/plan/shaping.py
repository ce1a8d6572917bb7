"""What plans for any device begin with: fixed shapes, and the blobs that a run leaves."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor

from brew.ops.base.layout import layout_of
from brew.ops.base.operator import Blobs
from brew.ops.base.reading import read_blob
from brew.ops.base.spec import MOST_SIZES, Shape, Spec
from brew.ops.nn.conv import Conv, ConvTranspose
from brew.plan.arithmetic import ShapeArithmetic
from brew.plan.blobs import not_kept, unfinished
from brew.plan.program import Node, Program, Value
from brew.plan.running import Record


def drop_unkept(
    program: Program, keep: Collection[str] | None, net_name: str
) -> tuple[Blobs, Blobs]:
    """Returns what stands in for the dropped results, and for those of a run that does not end."""
    temporary = [name for name in program.results if not program.is_state(name)]
    dropped = [] if keep is None else [name for name in program.results if name not in keep]
    for name in dropped:
        del program.results[name]
    return (
        dict.fromkeys(dropped, not_kept(net_name)),
        dict.fromkeys(temporary, unfinished(net_name)),
    )


class ShapedByData(Exception):
    """The stage is better planned in two parts, of which the first has this many nodes."""

    def __init__(self, count: int) -> None:
        self.count = count


def _leads_to_convolution(nodes: Sequence[Node]) -> bool:
    """Whether the first node does. Only such work is worth a plan for each size that it meets."""
    reached = set(nodes[0].outputs)
    for node in nodes[1:]:
        if not reached.isdisjoint(node.inputs):
            if isinstance(node.operator, Conv | ConvTranspose):
                return True
            reached.update(node.outputs)
    return False


class Shaped:
    """Every shape error is raised while a plan is made, before anything has been changed."""

    # Whether it may raise `ShapedByData`.
    may_be_cut = False

    @classmethod
    def for_one_stage(cls) -> Callable[..., "Shaped"]:
        """What makes the plans of one stage, which may have things in common."""
        return cls

    def __init__(
        self, program: Program, blobs: Blobs, keep: Collection[str] | None, net_name: str
    ) -> None:
        self._assumed: dict[str, Shape] = {}
        self._infer_shapes(program, blobs)
        self._dropped, self._after_failure = drop_unkept(program, keep, net_name)

    def _infer_shapes(self, program: Program, blobs: Blobs) -> None:
        arithmetic = ShapeArithmetic(program)
        for position, node in enumerate(program.nodes):
            is_open = False
            with node.blamed():
                for value in node.inputs:
                    if value.spec is None and program.inputs.get(value.name) is value:
                        self._describe_input(value, read_blob(blobs, value.name))
                        arithmetic.note_input(value)
                # What follows from a shape that depends on data is checked as it runs.
                if all(value.spec for value in node.inputs):
                    arithmetic.infer(position, node)
                    is_open = self.may_be_cut and not all(value.spec for value in node.outputs)
            if is_open and _leads_to_convolution(program.nodes[position:]):
                raise ShapedByData(position + 1)
        arithmetic.fold()

    def _describe_input(self, value: Value, blob: Any) -> None:
        spec = Spec.of(blob)
        small = spec.reader is not None and spec.size <= MOST_SIZES
        # Not a method: a plan in a cycle would keep its buffers until a rare full collection.
        reader = functools.partial(_assume, self._assumed, value.name, spec) if small else None
        value.spec = Spec(spec.shape, spec.dtype, opaque=spec.opaque, reader=reader)
        if isinstance(blob, Tensor):
            value.device, value.layout = blob.device, layout_of(blob.stride())

    def still_holds(self, blobs: Blobs) -> bool:
        """Whether the inputs that decided shapes have the contents that they had."""
        return not self._assumed or all(
            Spec.of(blobs[name]).integers() == sizes for name, sizes in self._assumed.items()
        )

    def has_room_for(self, others: Sequence[Any]) -> bool:
        """Whether the stage can afford to keep these many other plans beside this one."""
        return False

    def run(self, inputs: list[Any], blobs: Blobs, record: Record | None = None) -> None:
        """It may change `inputs`. With `record`, nodes run singly, and it is given their times."""
        raise NotImplementedError


def _assume(assumed: dict[str, Shape], name: str, spec: Spec) -> Shape:
    return assumed.setdefault(name, spec.integers())
