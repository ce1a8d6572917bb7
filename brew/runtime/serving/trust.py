"""What a model from a file is checked for before any of it runs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from brew.errors import BrewError, FileFormatError, OperatorError
from brew.graph.callbacks import is_known
from brew.ops.base.operator import WorkspaceOperator, instantiate, is_registered, operator_class
from brew.ops.base.spec import Spec, TooLarge
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.limits import limits, past_limit
from brew.proto.nets import all_nets, nested_nets

# An init net runs as the model is opened, and these could keep that from ever ending.
_MAY_NOT_END = frozenset(
    {"While", "DequeueBlobs", "SafeDequeueBlobs", "EnqueueBlobs", "SafeEnqueueBlobs"}
)
# Scripts for Caffe2 hand it nets that load their weights and read their data.
_ONLY_READ = frozenset({"Load", "CreateDB", "DBExists", "ImageInput"})
_MOST_LISTED = 20

_Test = Callable[[OperatorDef], bool]


def admit(
    init: NetDef, others: Mapping[str, NetDef], *, trusted: bool, own_readers: Collection[str] = ()
) -> None:
    """Refuse a model that is past the limits or, unless it is `trusted`, needs trust.

    `others` are keyed by what messages call them. A `Load` from one of `own_readers` opens no
    other file, so it is let through.
    """
    nets = {"the init net": init, **others}
    if not trusted:
        _refuse(nets, lambda op: _loads_from(op, own_readers), "open")
        if endless := {op.type for net in all_nets(init) for op in net.op} & _MAY_NOT_END:
            raise BrewError(
                f"The model's init net has operators that may never end: {sorted(endless)}. "
                "If you trust whoever made it, pass trusted=True."
            )
    made = sum(_bytes_made(net, {}, source) for source, net in nets.items())
    if made > limits.model_bytes:
        raise FileFormatError(f"The model's fills would make {past_limit('model_bytes', made)}.")


def refuse_writing(nets: Mapping[str, NetDef]) -> None:
    """The check of Caffe2's own ways to open a model. `nets` are keyed by their source.

    They may read files, and call the functions that this process has given to `net.Python`.
    """
    _refuse(nets, lambda op: op.type in _ONLY_READ or _calls_own_function(op), "write")


def is_risky(op: OperatorDef) -> bool:
    """Whether it may keep an init net from being admitted."""
    return op.type in _MAY_NOT_END or any(_needing_trust([op], _calls_own_function))


def _loads_from(op: OperatorDef, readers: Collection[str]) -> bool:
    return op.type == "Load" and bool(op.input) and all(name in readers for name in op.input)


def _calls_own_function(op: OperatorDef) -> bool:
    tokens = [each.s.decode(errors="replace") for each in op.arg if each.name == "token"]
    return op.type in ("Python", "PythonGradient") and bool(tokens) and all(map(is_known, tokens))


def _refuse(nets: Mapping[str, NetDef], is_allowed: _Test, verb: str) -> None:
    """List the operators that need trust, at any depth."""
    found = [
        f"\n  {_described(op)} in {source}"
        for source, net in nets.items()
        for op in _needing_trust(net.op, is_allowed)
    ]
    if found:
        more = f"\n  and {len(found) - _MOST_LISTED} more" * (len(found) > _MOST_LISTED)
        raise BrewError(
            f"The model has operators that run Python or {verb} files:"
            f"{''.join(found[:_MOST_LISTED])}{more}\n"
            "If you trust whoever made it, pass trusted=True."
        )


def _described(op: OperatorDef) -> str:
    call = f"{op.type}({', '.join(op.input):.60}) -> {', '.join(op.output):.60}"
    # A name could hold a terminal's control codes.
    return call if call.isprintable() else ascii(call)


def _needing_trust(operators: Iterable[OperatorDef], is_allowed: _Test) -> Iterator[OperatorDef]:
    for op in operators:
        inner = [found for net in nested_nets(op) for found in _needing_trust(net.op, is_allowed)]
        if inner:
            yield from inner
        elif not is_allowed(op) and is_registered(op.type) and _needs_trust(op):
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
