"""Attention, and the positions of a sequence."""

from typing import Any

import numpy as np

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, ScopedBlobReference
from brew.graph.net import Net
from brew.helpers.common import output_name, size
from brew.helpers.linear import fc
from brew.helpers.registry import helper, undecorated
from brew.helpers.sizes import features
from brew.model.helper import ModelHelper
from brew.model.initializers import Fill

# The names of the operators that a `Decoder` rewrites. Those that it remembers have a time axis.
POSITIONS, KEY_POSITIONS = "positions", "positions of keys"
HEADS, PADDING = "keys or values", "padding of keys"
# Finite, so that a row of nothing but padding gives no NaN. Even that row never sees the future.
_PADDED, _FUTURE = -1e9, -1e30


@helper
def positions(
    model: ModelHelper, blob_in: Blob, blob_out: Blob | None = None, axis: int = 1
) -> BlobReference:
    """`0, 1, 2, ...` for each place along an axis: the ids for an `embedding` of positions."""
    return model.net.Range(model.net.Shape(blob_in, axes=[axis]), blob_out, name=POSITIONS)


@helper
def attention(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    heads: int,
    *,
    causal: bool = False,
    mask: Blob | None = None,
    memory: Blob | None = None,
    rotary: bool | float = False,
    dropout: float = 0.0,
    no_bias: bool = False,
    weight_init: Fill | None = None,
    dim_in: int | None = None,
    dim_memory: int | None = None,
) -> BlobReference:
    """Multi-head attention over `(batch, time, dim_in)`, with a result of that shape.

    Its four projections are `fc` layers: `<blob_out>_q`, `_k` and `_v`, and `<blob_out>` itself.

    Args:
        model: The model to add to.
        blob_in: The sequences.
        blob_out: The name of the result, or None for a fresh one.
        heads: The number of heads, which share `dim_in`.
        causal: A position sees only itself and those before it.
        mask: `(batch, keys)`: true or 1 for a real token, and false or 0 for padding.
        memory: `(batch, keys, dim_memory)`, to attend to in place of the input itself.
        rotary: Turn queries and keys by their positions. Feature `i` of a head pairs with
            `i + half`, as in Llama. True stands for a base of 10,000.
        dropout: The share of attention weights that training drops.
        no_bias: Give the projections no biases.
        weight_init: The fill of their weights, as for `fc`.
        dim_in: The number of features.
        dim_memory: That of `memory`.
    """
    net, name, heads = model.net, output_name(model, blob_out), size("heads", heads)
    x, width = ScopedBlobReference(blob_in), features(model, blob_in, dim_in, 2)
    depth = width // heads
    if width % heads or (rotary and depth % 2):
        kind = "an even number of features each, for rotary" if rotary else "equal shares"
        raise BrewError(f"heads={heads} must divide the {width} features into {kind}.")
    if memory is not None and (causal or rotary):
        raise BrewError("causal and rotary compare positions in one sequence, so not with memory.")
    source = x if memory is None else memory
    source_width = width if memory is None else features(model, memory, dim_memory, 2)
    # Keys of another sequence are all there from the start.
    mark = HEADS if memory is None else ""

    def project(blob: Blob, out: Blob, dim: int) -> BlobReference:
        return undecorated(fc)(model, blob, out, dim, width, weight_init, axis=2, no_bias=no_bias)

    def in_heads(blob: Blob, part: str, dim: int, mark: str) -> BlobReference:
        split, _ = net.Reshape(project(blob, name + part, dim), 2, shape=[0, 0, heads, depth])
        return net.Transpose(split, axes=[0, 2, 1, 3], name=mark)

    q, v = in_heads(x, "_q", width, ""), in_heads(source, "_v", source_width, mark)
    k = in_heads(source, "_k", source_width, "" if rotary else mark)
    places = undecorated(positions)(model, x) if causal or rotary else None
    if rotary:
        turn = _turn(net, places, depth, 10_000.0 if rotary is True else rotary)
        q, k = _turned(net, q, *turn, mark=""), _turned(net, k, *turn, mark=mark)
    scores = net.Scale(net.BatchMatMul([q, k], trans_b=True), scale=depth**-0.5)
    hidden = [] if mask is None else [_padding(net, mask, source, PADDING if mark else "")]
    if causal:
        keys = net.Range(net.Shape(x, axes=[1]), name=KEY_POSITIONS)
        is_future = net.LT([net.ExpandDims(places, dims=[1]), keys])
        hidden.append(net.Scale(net.Cast(is_future, to="float"), scale=_FUTURE))
    if hidden:
        scores = net.Add([scores, net.StopGradient(net.Add(hidden) if hidden[1:] else hidden[0])])
    weights = net.Softmax(scores, axis=3)
    if dropout:
        weights, _ = net.Dropout(weights, 2, ratio=float(dropout), is_test=False)
    mixed = net.Transpose(net.BatchMatMul([weights, v]), axes=[0, 2, 1, 3])
    return project(net.Reshape(mixed, 2, shape=[0, 0, width])[0], name, width)


def _padding(net: Net, mask: Blob, source: Blob, mark: str) -> BlobReference:
    is_padding = net.Cast(net.Not(net.Cast(mask, to="bool")), to="float")
    # `Sum` does not broadcast, so it refuses a mask of another shape.
    zeros = net.ConstantFill(net.Shape(source, axes=[0, 1]), input_as_shape=True, value=0.0)
    hidden = net.Scale(net.Sum([zeros, is_padding]), scale=_PADDED)
    return net.ExpandDims(hidden, dims=[1, 2], name=mark)


def _turn(net: Net, places: Any, depth: int, base: float) -> tuple[Blob, Blob]:
    """The cosines and sines. Those of a head's first half are of the negated angles."""
    speeds = base ** -(np.arange(0, depth, 2) / depth)
    steps = net.ExpandDims(net.Cast(places, to="float"), dims=[1])
    angles = net.Mul([steps, net.Const(np.concatenate([-speeds, speeds]))])
    return net.StopGradient(net.Cos(angles)), net.StopGradient(net.Sin(angles))


def _turned(net: Net, x: Blob, cosines: Blob, sines: Blob, mark: str) -> BlobReference:
    swapped, _ = net.Concat(net.Split(x, 2, axis=3)[::-1], 2, axis=3)
    return net.Add([net.Mul([x, cosines]), net.Mul([swapped, sines])], name=mark)
