"""One decoder step's attention over an encoder's outputs, under Caffe2's names for every blob.

The encoder's outputs are `(time, batch, features)`, and transposed `(batch, features, time)`. Each
function returns the context `(1, batch, features)`, the weights `(batch, time, 1)`, and the blobs
that Caffe2 would compute again to save memory.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from brew.graph.blob import Blob, BlobReference
from brew.helpers.activation import softmax
from brew.helpers.arrays import transpose
from brew.helpers.linear import fc
from brew.model.helper import ModelHelper

Attended = tuple[BlobReference, BlobReference, list[BlobReference]]

_HIDDEN, _SUM = "weighted_decoder_hidden_state", "decoder_hidden_encoder_outputs_sum"


class AttentionType(IntEnum):
    """What a score depends on. All but `Dot` pass a sum of projections through `tanh`."""

    # The encoder's output and the decoder's state.
    Regular = 0
    # Those, and the last context.
    Recurrent = 1
    # Their dot product.
    Dot = 2
    # Those, and the sum of the earlier weights.
    SoftCoverage = 3


def s(scope: str | None, name: str) -> str:
    """`name` under `scope`."""
    return f"{scope}/{name}"


def _projected(model: ModelHelper, state: Blob, name: str, dim_in: int, dim_out: int) -> Any:
    projection = fc(model, state, name, dim_in, dim_out, axis=2)
    return model.net.Squeeze(projection, projection, dims=[0])


def _by_logits(
    model: ModelHelper,
    logits: Blob,
    transposed: Blob,
    width: int,
    scope: str | None,
    lengths: Blob | None,
    recomputed: Sequence[BlobReference] = (),
) -> Attended:
    if lengths is not None:
        logits = model.net.SequenceMask(
            [logits, lengths], "masked_attention_logits", mode="sequence"
        )
    weights = softmax(model, logits, s(scope, "attention_weights_3d"), engine="CUDNN", axis=1)
    name = s(scope, "attention_weighted_encoder_context")
    context = model.net.BatchMatMul([transposed, weights], name)
    model.net.Reshape(context, [context, f"{name}_old_shape"], shape=[1, -1, width])
    return context, weights, list(recomputed)


def _by_sum(
    model: ModelHelper,
    total: BlobReference,
    transposed: Blob,
    width: int,
    scope: str | None,
    lengths: Blob | None,
) -> Attended:
    model.net.Tanh(total, total)
    logits = fc(model, total, s(scope, "attention_logits"), width, 1, axis=2, freeze_bias=True)
    logits = transpose(model, logits, s(scope, "attention_logits_transposed"), axes=[1, 0, 2])
    return _by_logits(model, logits, transposed, width, scope, lengths, [total])


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """Scores from the sum of the weighted outputs and a projection of the decoder's state."""
    sizes = decoder_hidden_state_dim, encoder_output_dim
    hidden = _projected(model, decoder_hidden_state_t, s(scope, _HIDDEN), *sizes)
    total = model.net.Add([weighted_encoder_outputs, hidden], s(scope, _SUM), broadcast=1)
    return _by_sum(model, total, encoder_outputs_transposed, sizes[1], scope, encoder_lengths)


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: Blob,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """`apply_regular_attention` with a projection of the last context in the sum."""
    width, name = encoder_output_dim, s(scope, "weighted_prev_attention_context")
    terms = [
        _projected(model, attention_weighted_encoder_context_t_prev, name, width, width),
        _projected(
            model, decoder_hidden_state_t, s(scope, _HIDDEN), decoder_hidden_state_dim, width
        ),
    ]
    query = model.net.Add(terms, s(scope, f"{_SUM}_tmp"))
    total = model.net.Add([weighted_encoder_outputs, query], s(scope, _SUM), broadcast=1)
    return _by_sum(model, total, encoder_outputs_transposed, width, scope, encoder_lengths)


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None = None,
) -> Attended:
    """Scores from dot products with the decoder's state, projected if its width differs."""
    query, width = decoder_hidden_state_t, encoder_output_dim
    if decoder_hidden_state_dim != width:
        query = fc(model, query, s(scope, _HIDDEN), decoder_hidden_state_dim, width, axis=2)
    query = model.net.Squeeze(query, s(scope, f"squeezed_{_HIDDEN}"), dims=[0])
    model.net.ExpandDims(query, query, dims=[2])
    logits = model.net.BatchMatMul(
        [encoder_outputs_transposed, query], s(scope, "attention_logits"), trans_a=1
    )
    return _by_logits(model, logits, encoder_outputs_transposed, width, scope, encoder_lengths)


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Blob,
    weighted_encoder_outputs: Blob,
    decoder_hidden_state_t: Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: Blob | None,
    coverage_t_prev: Blob,
    coverage_weights: Blob,
) -> tuple[BlobReference, BlobReference, list[BlobReference], BlobReference]:
    """`apply_regular_attention` with `coverage_weights` times the coverage in the sum.

    The coverage `(1, batch, time)` is the sum of the earlier weights. The new one is returned last.
    """
    net, sizes = model.net, (decoder_hidden_state_dim, encoder_output_dim)
    hidden = _projected(model, decoder_hidden_state_t, s(scope, _HIDDEN), *sizes)
    match = net.Add([weighted_encoder_outputs, hidden], s(scope, f"{_SUM}_tmp"), broadcast=1)
    covered = net.Squeeze(coverage_t_prev, s(scope, "coverage_t_prev_2d"), dims=[0])
    covered = transpose(model, covered, s(scope, "coverage_t_prev_transposed"))
    scaled = net.Mul(
        [coverage_weights, covered], s(scope, "scaled_coverage_weights"), broadcast=1, axis=0
    )
    total = net.Add([match, scaled], s(scope, _SUM))
    attended = _by_sum(model, total, encoder_outputs_transposed, sizes[1], scope, encoder_lengths)
    weights = net.Squeeze(attended[1], s(scope, "attention_weights_2d"), dims=[2])
    return *attended, net.Add([coverage_t_prev, weights], s(scope, "coverage_t"), broadcast=1)
