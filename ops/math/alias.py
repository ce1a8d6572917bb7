"""`Alias`, which makes two blobs one memory.

Here no two blobs share memory, so that kernels can work in place. What shares it in Caffe2 is kept
equal instead: each write to one of them is followed by a `FollowAlias` for every other.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from brew.ops.base.backward import Backward, emitted
from brew.ops.base.nesting import operator_access
from brew.ops.base.operator import Blobs, Operator, register
from brew.ops.base.spec import Spec
from brew.ops.math.cast import Copy
from brew.proto.caffe2_pb2 import NetDef, OperatorDef


@register("X:any -> Y")
class Alias(Copy):
    """`X` under a second name. From then on, what is written or fed to either shows in both.

    That does not hold for a value of another type or number of elements.
    """


@register("X:any old:any -> Y")
class FollowAlias(Operator):
    """What the blob `old` holds once its `Alias` is `X`."""

    keeps_storage = True

    def infer(self, x: Spec, old: Spec) -> Spec:
        return x.like(old.shape) if _fits(x, old) else old

    def run(self, x: Any, old: Any) -> Any:
        return x.reshape(old.shape) if _fits(Spec.of(x), Spec.of(old)) else old

    def gradient(self, backward: Backward) -> None:
        backward.emit_automatic(sources=[0, 1])


def _fits(new: Spec, old: Spec) -> bool:
    return not (new.opaque or old.opaque) and (new.size, new.dtype) == (old.size, old.dtype)


class Aliases:
    """Which blobs are one memory."""

    def __init__(self, groups: Iterable[frozenset[str]] = ()) -> None:
        self.groups = {name: group for group in groups if len(group) > 1 for name in group}

    def others(self, name: str) -> list[str]:
        return sorted(self.groups[name] - {name}) if name in self.groups else []

    def note(self, definition: OperatorDef) -> bool:
        """If the operator is an `Alias`, its output joins its input."""
        if definition.type != "Alias":
            return False
        (source,), (name,) = definition.input, definition.output
        if name not in self.groups.get(source, [source]):
            self._leave(name)
            self._regroup(frozenset([source, name, *self.others(source)]))
        return True

    def _leave(self, name: str) -> None:
        self._regroup(self.groups.pop(name, frozenset()) - {name})

    def _regroup(self, group: frozenset[str]) -> None:
        for name in group:
            if len(group) > 1:
                self.groups[name] = group
            else:
                self.groups.pop(name, None)

    def forget_all_but_tensors(self, blobs: Blobs) -> None:
        """A blob that was removed, freed or not kept has no memory to share."""
        for name in [name for name in self.groups if not isinstance(blobs.get(name), Tensor)]:
            self._leave(name)

    def restricted(self, admits: Callable[[str], bool]) -> "Aliases":
        return Aliases(frozenset(filter(admits, group)) for group in set(self.groups.values()))

    def store(self, blobs: Blobs, name: str, blob: Any) -> None:
        """Write a blob from outside any net."""
        if name in self.groups:
            self.forget_all_but_tensors(blobs)
        blobs[name] = blob
        for other in self.others(name):
            if _fits(Spec.of(blob), Spec.of(old := blobs[other])):
                blobs[other] = blob.reshape(old.shape).to(old.device, copy=True)


def followers(
    definitions: Sequence[OperatorDef], before: Aliases
) -> Iterator[tuple[int, OperatorDef]]:
    """Each `FollowAlias` that some operators lack, with the position of the one it comes after."""
    aliases = Aliases(before.groups.values())
    for at, definition in enumerate(definitions):
        if aliases.note(definition) or not aliases.groups or definition.type == "FollowAlias":
            continue
        writes = operator_access(definition).writes
        for name in writes:
            for other in aliases.others(name):
                if other not in writes and not _followed(definitions, at, name, other):
                    follower = emitted("FollowAlias", [], [], definition).definition
                    follower.input.extend([name, other])
                    follower.output.append(other)
                    yield at, follower


def _followed(definitions: Sequence[OperatorDef], at: int, name: str, other: str) -> bool:
    for later in map(definitions.__getitem__, range(at + 1, len(definitions))):
        if later.type == "FollowAlias" and list(later.input) == [name, other]:
            return True
        # A gradient that needs the old value has a `Copy` made first.
        if later.type != "FollowAlias" and (later.type != "Copy" or name in later.output):
            break
    return False


def spell_out_aliases(net: NetDef, skip: int = 0) -> None:
    """Edit a net so that its blobs' names alone tell what depends on what."""
    for at, follower in reversed(list(followers(net.op, Aliases()))):
        if at >= skip:
            net.op.insert(at + 1, follower)
