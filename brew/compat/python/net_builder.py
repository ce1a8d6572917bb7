"""Control flow as `with` blocks: inside a `NetBuilder`, `ops.Relu(...)` adds an operator.

`ops.loop`, `ops.If` and `ops.stop_guard` become execution steps. `ops.IfNet` and `ops.WhileNet`
become the operators `If` and `While`, and the blobs first written in them stay inside.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

import brew
from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, blob_names
from brew.graph.net import Net, definition_of
from brew.graph.steps import ExecutionStep, StepSource, execution_step, to_execution_step
from brew.model.helper import ModelHelper

__all__ = ["NetBuilder", "ops"]

_current: ContextVar["NetBuilder | None"] = ContextVar("builder", default=None)


class NetBuilder(StepSource):
    """Collects nets and inner blocks. `core.to_execution_step` gives the step that runs them.

    Args:
        name: The name of its nets.
        initial_scope: Blobs from outside that `ops.IfNet` and `ops.WhileNet` may write.
        _use_control_ops: Put everything into one net, which can be differentiated. The only
            blocks allowed are then `ops.IfNet` and `ops.WhileNet`.
    """

    _repeats = False

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[Blob] | None = None,
        *,
        _use_control_ops: bool = False,
    ) -> None:
        self.name, self._is_one_net = name or "builder", _use_control_ops
        self._initial_scope = blob_names(initial_scope or ())
        self._children: list[Net | ExecutionStep | NetBuilder] = []
        self._net: Net | None = None
        # Runs once before the children, on every entry to the block.
        self._setup = Net(f"{self.name}_setup")
        self._stop: BlobReference | None = None
        self._parent: NetBuilder | None = None

    @staticmethod
    def current(required: bool = True) -> Any:
        """The innermost open builder."""
        if required and _current.get() is None:
            raise BrewError("ops adds to a builder: use it inside `with NetBuilder() as nb:`.")
        return _current.get()

    def __enter__(self) -> Self:
        self._parent = _current.get()
        _current.set(self)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        _current.set(self._parent)
        if kind is None and self._is_one_net:
            self._net = self._merged(Net(self.name), "a NetBuilder with _use_control_ops")
            self._children = [self._net]
        if kind is None and self._parent is not None:
            self._join(self._parent)

    def _merged(self, whole: Net, place: str) -> Net:
        if self._stop is not None or not all(isinstance(net, Net) for net in self._children):
            raise BrewError(f"ops.loop, ops.If and ops.stop_if cannot stand inside {place}.")
        for net in self._children:
            assert isinstance(net, Net)
            whole.AppendNet(net)
        return whole

    def _join(self, parent: "NetBuilder") -> None:
        parent.add(self)

    def add(self, child: Any) -> Any:
        """Append a net, a step or a builder. Later operators go into a net that is given."""
        self._children.append(child)
        self._net = child if isinstance(child, Net) else None
        return child

    def current_net(self, name: str | None = None) -> Net:
        """The net that operators now go into. A name starts a new one."""
        if self._net is None or name is not None:
            return self.add(Net(name or self.name))
        return self._net

    def get(self) -> list[Any]:
        """The nets, steps and builders that it holds."""
        return self._children

    def stop_blob(self) -> BlobReference:
        """The bool that ends this block once it is true."""
        if self._stop is None:
            self._stop = self._setup.Const(False)
        return self._stop

    def stop_if(self, blob: Blob) -> None:
        """Leave this block here, if the bool in `blob` is true."""
        self.current_net().Copy(blob, self.stop_blob())
        self._net = None

    def as_step(self) -> ExecutionStep:
        steps = list(map(to_execution_step, self._children))
        if self._stop is None:
            return execution_step(self.name, steps)
        body = execution_step(
            self.name, steps, should_stop_blob=self._stop, only_once=not self._repeats
        )
        return execution_step(self.name, [self._setup, body])

    def _visible(self) -> set[str]:
        """The blobs that this block and those around it have used so far."""
        names = {*self._initial_scope, *(self._parent._visible() if self._parent else ())}
        return names.union(*(net.UsedBlobNames() for net in self._children if isinstance(net, Net)))


class _Guard(NetBuilder):
    def __init__(self, has_stopped_blob: Blob | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self._stop = self._setup.Const(False, has_stopped_blob)

    def has_stopped(self) -> BlobReference:
        """A bool that tells, after the block, whether it was left early."""
        return self.stop_blob()


class _Loop(NetBuilder):
    _repeats = True

    def __init__(self, iters: int | Blob | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self._iteration = self._setup.Const(-1, dtype=np.int64)
        net = self.current_net()
        net.Add([self._iteration, self._setup.Const(1, dtype=np.int64)], self._iteration)
        if iters is not None:
            given = isinstance(iters, str | BlobReference)
            limit = iters if given else self._setup.Const(iters, dtype=np.int64)
            self.stop_if(net.GE([self._iteration, limit]))

    def iter(self) -> BlobReference:
        """The number of the pass, from 0, as an int64."""
        return self._iteration

    def __exit__(self, kind: type | None, *_: object) -> None:
        super().__exit__(kind)
        if kind is None and self._stop is None:
            raise BrewError("This loop would never end: give it a count, or call ops.stop_if.")


class _If(NetBuilder):
    def __init__(
        self, cond: Blob | None, name: str | None = None, taken: BlobReference | None = None
    ) -> None:
        super().__init__(name)
        # Whether this branch, or an earlier one of its chain, has run.
        self._taken = self._setup.Const(False) if taken is None else taken
        self.stop_if(self._taken)
        if cond is not None:
            self.stop_if(self.current_net().Not(cond))
        self.current_net().Const(True, self._taken)

    def Elif(self, cond: Blob, name: str | None = None) -> "_If":
        """A block that runs if `cond` is true and no earlier branch ran."""
        return _If(cond, name, self._taken)

    def Else(self, name: str | None = None) -> "_If":
        """A block that runs if no earlier branch ran."""
        return _If(None, name, self._taken)


class _Nested(NetBuilder):
    """A block that becomes a net inside an operator."""

    def _join(self, parent: NetBuilder) -> None:
        """Whoever opened the block makes the operator."""

    def model(self) -> ModelHelper:
        model = ModelHelper(self.name)
        self._merged(model.net, "ops.IfNet or ops.WhileNet")
        return model


class _Control(Net):
    """The net of one `If` or `While`."""

    # What an `ops.Else` needs to make the operator again.
    branch: tuple[Blob, _Nested] | None = None

    def __init__(self, helper: Any, condition: Blob, *blocks: _Nested) -> None:
        super().__init__(helper.__name__)
        outer, models = ModelHelper(), [block.model() for block in blocks]
        outer.net = self
        reads = [name for model in models for name in model.Proto().external_input]
        helper(outer, condition, [*NetBuilder.current()._visible(), *reads], *models)


class _While(_Nested):
    test: _Nested | None = None


class _Operations:
    """Any method of `Net`, on the current builder's net; and the blocks."""

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return getattr(self.net(), op_type)

    def net(self, net: Net | None = None, name: str | None = None) -> Net:
        """The current net, after adding `net` if one is given."""
        builder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def stop_if(self, blob: Blob) -> None:
        """Leave the innermost block, if the bool in `blob` is true."""
        NetBuilder.current().stop_if(blob)

    def stop(self) -> None:
        """Leave the innermost block."""
        self.stop_if(self.Const(True))

    loop = _Loop
    stop_guard = _Guard
    If = _If

    @contextmanager
    def IfNet(self, cond: Blob, name: str | None = None) -> Iterator[NetBuilder]:
        """A block that runs if the bool in `cond` is true."""
        with _Nested(name) as block:
            yield block
        self._add_control(brew.cond, cond, block).branch = cond, block

    @contextmanager
    def Else(self, name: str | None = None) -> Iterator[NetBuilder]:
        """A block that runs if the `IfNet` just before it did not."""
        children = NetBuilder.current().get()
        last = children.pop() if children else None
        if not isinstance(last, _Control) or last.branch is None:
            raise BrewError("ops.Else must come straight after an ops.IfNet block.")
        with _Nested(name) as block:
            yield block
        self._add_control(brew.cond, *last.branch, block)

    @contextmanager
    def WhileNet(self, name: str | None = None) -> Iterator[NetBuilder]:
        """A block that runs for as long as the `Condition` in it holds."""
        with _While(name) as body:
            yield body
        operators = definition_of(body.test.model().net).op if body.test else ()
        if body.test is None or not operators:
            raise BrewError("ops.WhileNet needs an ops.Condition block that computes a bool.")
        self._add_control(brew.loop, BlobReference(operators[-1].output[-1]), body, body.test)

    @contextmanager
    def Condition(self, name: str | None = None) -> Iterator[NetBuilder]:
        """The test of a `WhileNet`: its last operator gives the bool."""
        loop = NetBuilder.current()
        if not isinstance(loop, _While) or loop.test is not None:
            raise BrewError("ops.Condition belongs directly inside ops.WhileNet, once.")
        with _Nested(name) as loop.test:
            yield loop.test

    def _add_control(self, helper: Any, condition: Blob, *blocks: _Nested) -> _Control:
        builder = NetBuilder.current()
        control = builder.add(_Control(helper, condition, *blocks))
        builder._net = None
        return control


ops = _Operations()
