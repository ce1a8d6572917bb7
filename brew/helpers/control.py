"""Helpers that run other models on a condition, or in a loop."""

from collections.abc import Sequence

from brew.errors import BlobError, did_you_mean, user_line, warn
from brew.graph.blob import Blob, BlobOrBlobs, BlobReference, ScopedBlobReference, blob_names
from brew.graph.net import Net, definition_of, origins_of
from brew.graph.operators import define_operator
from brew.graph.scope import ScopedName
from brew.helpers.registry import helper
from brew.model.helper import ModelHelper
from brew.ops.base.nesting import net_access
from brew.proto.caffe2_pb2 import NetDef, TensorProto


@helper
def cond(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: BlobOrBlobs,
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Runs the net of `then_model` if the bool in `cond_blob` is true, or else `else_model`'s.

    They share the blobs in `external_blobs` with `model`, and their other blobs are their own.
    Parameters are external too: make the branches with `param_model=model`, and list them.
    """
    branches = {"then_net": _isolated(model.net, then_model, external_blobs, "if_then")}
    if else_model is not None:
        branches["else_net"] = _isolated(model.net, else_model, external_blobs, "if_else")
    _add(model.net, "If", ScopedBlobReference(cond_blob), branches)


@helper
def loop(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: BlobOrBlobs,
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Runs the net of `loop_model` for as long as the bool in `cond_blob` is true.

    The net of `cond_model` runs before each test. Blobs are shared as in `cond`.
    """
    net, condition = model.net, ScopedBlobReference(cond_blob)
    shared = [*blob_names(external_blobs), str(condition)]
    parts = {"loop_net": _isolated(net, loop_model, shared, "loop_body", copy_external_blobs=True)}
    if cond_model is not None:
        parts["cond_net"] = test = _isolated(net, cond_model, shared, "loop_cond")
        computed = str(condition) in set(test.external_output).difference(test.external_input)
        if computed and not net.BlobIsDefined(condition):
            # It is an input of `While`, so it has to exist before the first test writes it.
            net.ConstantFill([], condition, dtype=TensorProto.BOOL, value=False)
    if not any(str(condition) in part.external_output for part in parts.values()):
        warn(f"Nothing in the loop writes {str(condition)!r}, so once begun it never ends.")
    _add(net, "While", condition, parts)


def _isolated(
    net: Net, part: ModelHelper, external_blobs: BlobOrBlobs, role: str, **arguments: bool
) -> NetDef:
    """A net of one `Do`, which runs `part` among blobs of its own."""
    inner = definition_of(part.net)
    listed = blob_names(external_blobs)
    shared, access = {*listed, *map(ScopedName, listed)}, net_access(inner)
    for name in access.reads:
        if name not in shared:
            raise BlobError(
                f"Net {inner.name!r} reads {name!r}, which it does not compute. "
                f"Add it to external_blobs.{did_you_mean(name, listed)}"
            )
    outputs = [name for name in access.writes if name in shared]
    outer = [*access.reads, *outputs]
    bound = list(dict.fromkeys(outer))
    scope = net.CreateScope([], net.NextName(f"workspace_{role}"))
    do = define_operator(
        "Do",
        [*_references(access.reads), scope],
        [*_references(outputs), scope],
        net=inner,
        inner_blobs=bound,
        outer_blobs_idx=[outer.index(name) for name in bound],
        **arguments,  # type: ignore[arg-type]
    )
    origins_of(net).absorb(origins_of(part.net))
    origins_of(net).record(do, user_line())
    return NetDef(
        name=f"do_{inner.name}", op=[do], external_input=do.input, external_output=do.output
    )


def _add(net: Net, op_type: str, condition: BlobReference, parts: dict[str, NetDef]) -> None:
    inputs = blob_names(name for part in parts.values() for name in part.external_input)
    outputs = blob_names(name for part in parts.values() for name in part.external_output)
    getattr(net, op_type)([condition, *_references(inputs)], _references(outputs), **parts)
    declared = definition_of(net).external_output
    net.AddExternalOutput(*(name for name in outputs if name not in declared))


def _references(names: Sequence[str]) -> list[BlobReference]:
    return [BlobReference(name) for name in names]
