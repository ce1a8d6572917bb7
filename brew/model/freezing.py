"""Which parameters a model has frozen, and the refusal to train them all the same."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Self

from brew.errors import BrewError, Origin, user_line
from brew.graph.blob import BlobReference, GradientSlice, blob_name
from brew.model.parameters import ParameterTable, ParameterTags
from brew.ops.base.nesting import Access, operator_access
from brew.proto.caffe2_pb2 import NetDef

Gradient = BlobReference | GradientSlice


class Freezing:
    """A model as its nets know it. Several models may share a table, but each has one of these."""

    def __init__(self, table: ParameterTable) -> None:
        self.table = table
        # Taken out of `param_to_grad`. As in Caffe2 they stay in `params`, which scripts export.
        self.withheld: set[str] = set()
        self.withheld_at: dict[str, Origin] = {}
        # The blob that holds the values of each blob's gradient.
        self.gradients: dict[str, str] = {}
        # Those that a training net has run without. Thawing one does not add its update.
        self._passed_over: set[str] = set()
        # Those that were frozen whenever an optimizer was added, and those that one was given.
        self.left_out: set[str] = set()
        self.optimized: set[str] = set()
        self.has_run = False

    def is_frozen(self, name: str) -> bool:
        info = self.table.get(name)
        return name in self.withheld or (info is not None and ParameterTags.FROZEN in info.tags)

    def guard(self, net: NetDef) -> Callable[[], None]:
        """What to call before each run of `net`.

        Scripts also edit the lists once they have trained, so the edit itself cannot be refused.
        """
        accesses = functools.cache(lambda: list(map(operator_access, net.op)))
        written = functools.cache(lambda: {name for each in accesses() for name in each.writes})
        trains = functools.cache(lambda: any(self._updates(accesses(), x.name) for x in self.table))
        untouched: set[str] = set()

        def refuse_frozen() -> None:
            self.has_run = True
            for lines in (self.table.frozen_at, self.withheld_at):
                for name in sorted(lines.keys() - untouched) if lines else ():
                    if name in written() and self._updates(accesses(), name):
                        raise BrewError(
                            f"Parameter {name!r} is frozen, but net {net.name!r} has operators "
                            "that train it. Freeze it before adding the optimizer, in a new model "
                            "if this one has trained already; or put it back to go on training it."
                            f"\n  frozen at {lines[name]}"
                        )
                    untouched.add(name)
                    self._passed_over |= {name} if self._gradient(name) in written() else set()
            for name in sorted(self._passed_over - self.table.frozen_at.keys() - self.withheld):
                waits = self._gradient(name) in written() and name not in written()
                if waits and not self.is_frozen(name) and trains():
                    raise _thawed(name, net)

        return refuse_frozen

    def refuse_thawed(self, net: NetDef, written: Collection[str]) -> None:
        """Not for `guard`: Caffe2's scripts freeze by shortening the list only for a while."""
        for name in sorted((self.left_out & self.gradients.keys()) - self.optimized):
            if self.table.get(name) and not self.is_frozen(name) and name not in written:
                raise _thawed(name, net)

    def _gradient(self, name: str) -> str:
        return self.gradients.get(name, f"{name}_grad")

    def _updates(self, accesses: Sequence[Access], parameter: str) -> bool:
        """A parameter may be written in other ways, as is a running average of another."""
        reached = {self._gradient(parameter)}
        for access in accesses:
            if not reached.isdisjoint(access.reads):
                reached.update(access.writes)
        return parameter in reached


def _thawed(name: str, net: NetDef) -> BrewError:
    return BrewError(
        f"Parameter {name!r} is no longer frozen, but net {net.name!r} has no operators that train "
        "it. Freeze it again, or build the model and its optimizer again: the new one goes on "
        "from the weights in the workspace."
    )


class Gradients(dict[BlobReference, Gradient]):
    """`param_to_grad`: a real dictionary, in which removing an entry freezes the parameter."""

    def __init__(self, freezing: Freezing, entries: Mapping[BlobReference, Gradient]) -> None:
        super().__init__(entries)
        self.freezing = freezing

    def __setitem__(self, param: BlobReference, gradient: Gradient | None) -> None:
        if gradient is None:
            self.pop(param, None)
            return
        super().__setitem__(param, gradient)
        self.freezing.withheld.discard(blob_name(param))
        self.freezing.withheld_at.pop(blob_name(param), None)

    def __delitem__(self, param: BlobReference) -> None:
        super().__delitem__(param)
        self.freezing.withheld.add(blob_name(param))
        self.freezing.withheld_at[blob_name(param)] = user_line()

    # A dictionary's own methods would pass the two above by.
    pop, clear = MutableMapping.pop, MutableMapping.clear
    update, setdefault = MutableMapping.update, MutableMapping.setdefault

    def popitem(self) -> tuple[BlobReference, Gradient]:
        if not self:
            raise KeyError("param_to_grad is empty")
        last = next(reversed(self))
        return last, self.pop(last)

    def __ior__(self, entries: Iterable[Any]) -> Self:  # type: ignore[override,misc]
        self.update(entries)
        return self

    def replaced_by(self, entries: Mapping[BlobReference, Gradient]) -> "Gradients":
        """A new dictionary. This one keeps its entries, so that a script can put it back."""
        new = Gradients(self.freezing, self)
        new.clear()
        new.update(entries)
        if new and new.keys().isdisjoint(self):
            # One group gives way to another, for an optimizer of its own.
            for param in self:
                del self.freezing.withheld_at[blob_name(param)]
        if entries is not self:
            self.freezing = Freezing(self.freezing.table)
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dictionary, with no tie to the model."""
        return dict, (dict(self),)
