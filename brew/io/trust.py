"""Refusing nets that would run Python or open files."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from brew.errors import BrewError, FileFormatError
from brew.ops.base import is_registered, operator_class
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.files import parse_net
from brew.proto.nets import nested_nets


def refuse_untrusted(nets: Mapping[str, NetDef], own_readers: Collection[str] = ()) -> None:
    """List every operator that needs trust, before any runs. `nets` are keyed by their source.

    A `Load` from one of `own_readers` opens no other file, so it is let through.
    """
    found = [
        f"\n  {op.type}({', '.join(op.input):.60}) -> {', '.join(op.output):.60} in {source}"
        for source, net in nets.items()
        for op in _needing_trust(net, own_readers)
    ]
    if found:
        raise BrewError(
            f"The model has operators that run Python or open files:{''.join(found)}\n"
            "If you trust whoever made it, pass trusted=True."
        )


def _needing_trust(net: NetDef, own_readers: Collection[str]) -> Iterator[OperatorDef]:
    for op in net.op:
        if op.type == "Load" and op.input and all(name in own_readers for name in op.input):
            continue
        inner = [found for each in _nets_in(op) for found in _needing_trust(each, own_readers)]
        if inner:
            yield from inner
        elif is_registered(op.type) and _needs_trust(op):
            yield op


def _nets_in(op: OperatorDef) -> Iterator[NetDef]:
    yield from nested_nets(op)
    # Old files hold a step net as text.
    for argument in op.arg:
        if argument.name.endswith("net") and argument.s:
            with suppress(FileFormatError):
                yield parse_net(argument.s)


def _needs_trust(op: OperatorDef) -> bool:
    # The class is asked first, since setting such an operator up may already be too much.
    cls = operator_class(op.type)
    if cls.needs_trust is True:
        return True
    try:
        return cls(op).needs_trust
    except Exception:
        # Then it cannot run either, and the executor says why.
        return False
