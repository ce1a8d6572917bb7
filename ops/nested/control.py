"""Control flow: `If`, `While`, and `Do` with the scopes that hold its blobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from brew.errors import OperatorError
from brew.ops.base.nesting import Access, in_turn, perhaps, unique
from brew.ops.base.operator import CPU, Blobs, ConstantOperator, Creating, register
from brew.ops.base.reading import read_blob
from brew.ops.base.signals import deliver_overdue_signals
from brew.ops.base.spec import Spec
from brew.ops.nested.control_tape import RunNet, TapedOperator, private_copy
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import NetDef


class _Conditional(TapedOperator):
    def holds(self, blobs: Blobs) -> bool:
        name = self.definition.input[0]
        spec = Spec.of(read_blob(blobs, name), f"input condition {name!r}")
        if spec.opaque or spec.dtype != torch.bool or spec.size != 1:
            spec.fail("one bool", "Compute it with a comparison such as LT, or add a Cast.")
        return bool(blobs[name])


@register("inputs:any* -> outputs:any?*")
class If(_Conditional):
    """Runs `then_net` if the one bool in its first input is true, and otherwise `else_net`.

    The nets read and write the workspace itself, whether or not the operator lists the blobs.
    """

    then_net: NetDef
    else_net: NetDef | None = None

    def nets(self) -> list[NetDef]:
        return [net for net in (self.then_net, self.else_net) if net is not None]

    def combine(self, parts: Sequence[Access]) -> Access:
        certain = parts[0].certain & parts[1].certain if len(parts) == 2 else set()
        writes = unique(*(part.writes for part in parts))
        optional = [name for name in writes if name not in certain]
        return Access(unique(*(part.reads for part in parts)), writes, optional)

    def control(self, blobs: Blobs, run: RunNet) -> None:
        if self.holds(blobs):
            run(0, blobs)
        elif self.else_net is not None:
            run(1, blobs)


@register("inputs:any* -> outputs:any?*")
class While(_Conditional):
    """Runs `loop_net` for as long as the one bool in its first input is true.

    `cond_net` runs before each test. The nets read and write the workspace itself, whether or
    not the operator lists the blobs.
    """

    loop_net: NetDef
    cond_net: NetDef | None = None

    repeats = True

    def nets(self) -> list[NetDef]:
        return [net for net in (self.loop_net, self.cond_net) if net is not None]

    def combine(self, parts: Sequence[Access]) -> Access:
        body, *test = parts
        return in_turn([*test, perhaps(body)])

    def control(self, blobs: Blobs, run: RunNet) -> None:
        while True:
            if self.cond_net is not None:
                run(1, blobs)
            if not self.holds(blobs):
                return
            run(0, blobs)
            deliver_overdue_signals()


@dataclass
class Scope:
    """The blobs that each run of a `Do` left behind, the latest last."""

    frames: list[Blobs] = field(default_factory=list)


def _as_scope(blob: object, name: str) -> Scope:
    if not isinstance(blob, Scope):
        Spec.of(blob, f"input scope {name!r}").fail("the output of CreateScope")
    return blob


@register("-> scope:any")
class CreateScope(Creating):
    """An empty scope, in which `Do` keeps its net's own blobs."""

    # Each run needs a new one.
    stands_alone = True

    def run(self) -> Scope:
        return Scope()


@register("scope:any -> Y")
class HasScope(ConstantOperator):
    """Whether a scope holds a run of `Do` that its gradient has not yet taken."""

    fixed_device = CPU

    def infer(self, scope: Spec) -> Spec:
        return Spec((1,), torch.bool)

    def run(self, scope: object) -> Tensor:
        return torch.tensor([bool(_as_scope(scope, self.definition.input[0]).frames)])


@register("inputs:any* -> outputs:any*")
class Do(TapedOperator):
    """Runs `net` among blobs of its own, which it keeps in the scope that is its last input.

    Each of `inner_blobs` stands for the outer blob at that place of `outer_blobs_idx`, counting
    the inputs and then the outputs without the scope. Marked as a gradient operator, it takes the
    latest run's blobs from the scope. `copy_external_blobs` keeps the outer ones there as well,
    and `reuse_workspace` goes on among the blobs of the latest run.
    """

    net: NetDef
    inner_blobs: tuple[str, ...] = ()
    outer_blobs_idx: tuple[int, ...] = ()
    copy_external_blobs: bool = False
    reuse_workspace: bool = False

    runs_in_workspace = False
    ignored_arguments = ("saved_fwd_blobs",)

    def setup(self) -> None:
        *inputs, self.scope_name = self.definition.input
        outputs = self.listed_outputs()
        if outputs[-1:] != [self.scope_name]:
            raise OperatorError("its last input and its last output must be the same scope.")
        outer, places = [*inputs, *outputs[:-1]], self.outer_blobs_idx
        fits = len(places) == len(self.inner_blobs) and all(0 <= at < len(outer) for at in places)
        self.check_argument(
            "outer_blobs_idx", fits, f"a position below {len(outer)} for each of inner_blobs"
        )
        self.bindings = dict(zip(self.inner_blobs, (outer[at] for at in places), strict=True))
        self.check_argument(
            "inner_blobs",
            len(set(self.bindings.values())) == len(places),
            "distinct names that stand for distinct outer blobs",
        )
        super().setup()

    def nets(self) -> list[NetDef]:
        return [self.net]

    def combine(self, parts: Sequence[Access]) -> Access:
        reads, writes, optional = (
            [self.bindings[name] for name in names if name in self.bindings] for names in parts[0]
        )
        return Access(reads, [*writes, self.scope_name], optional)

    def inner_name(self, outer: str) -> str | None:
        return next((inner for inner, name in self.bindings.items() if name == outer), None)

    def control(self, blobs: Blobs, run: RunNet) -> None:
        frames = _as_scope(read_blob(blobs, self.scope_name), self.scope_name).frames
        backward = self.definition.is_gradient_op
        if backward and not frames:
            raise OperatorError(f"the scope {self.scope_name!r} holds no forward run.")
        own = frames.pop() if backward or (self.reuse_workspace and frames) else {}
        outer = {inner: blobs[name] for inner, name in self.bindings.items() if name in blobs}
        # A gradient sees the outer blobs as they were after its forward run, if those were kept.
        own = outer | own if backward else own | outer
        run(0, own)
        for inner, name in self.bindings.items():
            if inner in own:
                blob = own.pop(inner)
                if inner in self.parts[0].writes:
                    blobs[name] = blob
                if self.copy_external_blobs and not (backward or self.has_tape):
                    own[inner] = private_copy(blob)
        if not backward:
            frames.append(own)

    def switch_to_test_mode(self) -> None:
        super().switch_to_test_mode()
        set_arguments(self.definition, copy_external_blobs=None)
