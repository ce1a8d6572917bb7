"""Which line of the user's program added each operator, and errors that say so.

The lines are kept beside a net and not in it, so they never reach a saved file.
"""

from collections import Counter
from collections.abc import Iterable

from brew.errors import BrewError, OperatorError, Origin
from brew.ops.base.relayed import Relayed
from brew.ops.base.unread import unknown_arguments
from brew.proto.caffe2_pb2 import OperatorDef

_Key = tuple[str, ...]


def _key(definition: OperatorDef) -> _Key:
    # Not by position or by arguments, because scripts edit `net.Proto()` in place.
    return (definition.type, *definition.input, *definition.output[:1])


class Origins:
    """The origins of a net's operators."""

    def __init__(self) -> None:
        self._lines: dict[_Key, list[Origin]] = {}

    def record(self, definition: OperatorDef, origin: Origin | None) -> None:
        if origin is not None:
            self._lines.setdefault(_key(definition), []).append(origin)

    def absorb(self, other: "Origins") -> None:
        for key, lines in list(other._lines.items()):
            self._lines.setdefault(key, []).extend(lines)

    def of(self, definitions: Iterable[OperatorDef]) -> list[Origin | None]:
        """Operators that look alike are told apart by their order."""
        seen: Counter[_Key] = Counter()
        found: list[Origin | None] = []
        for key in map(_key, definitions):
            lines = self._lines.get(key)
            found.append(lines[min(seen[key], len(lines) - 1)] if lines else None)
            seen[key] += 1
        return found


def located(
    error: Exception, definition: OperatorDef, origin: Origin | None, net: str = ""
) -> OperatorError:
    """`error`, with the operator that it came from and the line that added the operator."""
    cause = str(error) if isinstance(error, BrewError) else f"{type(error).__name__}: {error}"
    call = f"{definition.type}({', '.join(definition.input)}) -> {', '.join(definition.output)}"
    lines = [f"{definition.type}: {cause}"]
    lines += [hint for hint in unknown_arguments(definition) if hint not in cause]
    lines.append(f"in net {net!r}: {call}" if net else f"in {call}")
    if origin is not None:
        lines.append(f"added at {origin}")
    message = "\n  ".join(lines)
    return (
        Relayed.of(error._original, message)
        if isinstance(error, Relayed)
        else OperatorError(message)
    )


class blamed_on:
    """A block whose errors are `located`. No generator, which a `StopIteration` could not leave."""

    __slots__ = ("_place",)

    def __init__(self, definition: OperatorDef, origin: Origin | None, net: str = "") -> None:
        self._place = definition, origin, net

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            cause = error.__cause__ if isinstance(error, BrewError) else error
            raise located(error, *self._place) from cause
