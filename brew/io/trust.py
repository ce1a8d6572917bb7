"""What a model from a file is checked for before any of it runs."""

from collections.abc import Collection, Iterator, Mapping

from brew.errors import BrewError, FileFormatError, OperatorError
from brew.ops.base import WorkspaceOperator, instantiate, is_registered, operator_class
from brew.ops.spec import Spec, TooLarge
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.limits import limits, past_limit
from brew.proto.nets import all_nets, nested_nets

# An init net runs as the model is opened, and these could keep that from ever ending.
_MAY_NOT_END = frozenset(
    {"While", "DequeueBlobs", "SafeDequeueBlobs", "EnqueueBlobs", "SafeEnqueueBlobs"}
)
_MOST_LISTED = 20


def admit(
    init: NetDef, others: Mapping[str, NetDef], *, trusted: bool, own_readers: Collection[str] = ()
) -> None:
    """Refuse a model that is past the limits or, unless it is `trusted`, needs trust.

    `others` are keyed by what messages call them. A `Load` from one of `own_readers` opens no
    other file, so it is let through.
    """
    nets = {"the init net": init, **others}
    if not trusted:
        refuse_untrusted(nets, own_readers)
        if endless := {op.type for net in all_nets(init) for op in net.op} & _MAY_NOT_END:
            raise BrewError(
                f"The model's init net has operators that may never end: {sorted(endless)}. "
                "If you trust whoever made it, pass trusted=True."
            )
    made = sum(_bytes_made(net, {}, source) for source, net in nets.items())
    if made > limits.model_bytes:
        raise FileFormatError(f"The model's fills would make {past_limit('model_bytes', made)}.")


def refuse_untrusted(nets: Mapping[str, NetDef], own_readers: Collection[str] = ()) -> None:
    """List the operators that need trust, at any depth. `nets` are keyed by their source."""
    found = [
        f"\n  {_described(op)} in {source}"
        for source, net in nets.items()
        for op in _needing_trust(net, own_readers)
    ]
    if found:
        more = f"\n  and {len(found) - _MOST_LISTED} more" * (len(found) > _MOST_LISTED)
        raise BrewError(
            f"The model has operators that run Python or open files:"
            f"{''.join(found[:_MOST_LISTED])}{more}\n"
            "If you trust whoever made it, pass trusted=True."
        )


def _described(op: OperatorDef) -> str:
    call = f"{op.type}({', '.join(op.input):.60}) -> {', '.join(op.output):.60}"
    # A name could hold a terminal's control codes.
    return call if call.isprintable() else ascii(call)


def _needing_trust(net: NetDef, own_readers: Collection[str]) -> Iterator[OperatorDef]:
    for op in net.op:
        inner = [found for each in nested_nets(op) for found in _needing_trust(each, own_readers)]
        is_own = op.type == "Load" and op.input and all(name in own_readers for name in op.input)
        if inner:
            yield from inner
        elif not is_own and is_registered(op.type) and _needs_trust(op):
            yield op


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


def _bytes_made(net: NetDef, specs: dict[str, Spec], source: str) -> int:
    """The size of all that follows from the net alone, by the shape rules. It updates `specs`."""
    made = 0
    for op in net.op:
        made += sum(_bytes_made(inner, dict(specs), source) for inner in nested_nets(op))
        try:
            outputs = _known_outputs(op, specs)
        except TooLarge as error:
            raise OperatorError(f"{_described(op)} in {source}: {error}") from None
        for name in op.output:
            specs.pop(name, None)
        specs.update(zip(op.output, outputs, strict=False))
        made += sum(spec.nbytes for spec in outputs)
    return made


def _known_outputs(op: OperatorDef, specs: Mapping[str, Spec]) -> list[Spec]:
    try:
        if all(name in specs for name in op.input):
            operator = instantiate(op)
            if not isinstance(operator, WorkspaceOperator):
                return operator.output_specs([specs[name] for name in op.input])
    except TooLarge:
        raise
    except Exception:
        # Its shapes depend on data, or else the executor says what is wrong with it.
        pass
    return []
