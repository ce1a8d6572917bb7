"""`max_gradient_norm`: one factor that brings the norm of all gradients together within a limit."""

import copy
from collections.abc import Sequence

from brew.graph.blob import BlobReference, GradientSlice
from brew.graph.net import Net
from brew.graph.scope import NameScope
from brew.model.helper import ModelHelper
from brew.model.loss_scaling import on_device_of_writer
from brew.model.optimizers.base import Optimizer, values_of
from brew.model.parameters import ParameterInfo


def clipping_ratio(
    model: ModelHelper, updates: Sequence[tuple[ParameterInfo, Optimizer]], limit: float
) -> BlobReference:
    """Each parameter comes with its optimizer, which says how its repeated rows are merged."""
    net, squares, copies = model.net, [], _later_copies(model, [info for info, _ in updates])
    with NameScope("norm_clipped_grad_update"), on_device_of_writer(net, values_of(updates[0][0])):
        for index, (info, optimizer) in enumerate(updates):
            if info.name in copies:
                continue
            with on_device_of_writer(net, values := values_of(info)):
                if isinstance(info.grad, GradientSlice):
                    mean = optimizer._averages_repeats or None
                    values = net.MergeRepeats(
                        [info.blob, *info.grad], f"grad_{index}_merged", average=mean
                    )
                squares.append(net.SumSqrElements(values, f"grad_{index}_squared_sum"))
        norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
        clip = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(limit))
        return net.Div([clip, net.Max([norm, clip], "max_norm")], "norm_ratio")


def _later_copies(model: ModelHelper, rows: Sequence[ParameterInfo]) -> set[str]:
    """Each device's copy of a parameter has the whole gradient, which is to count once."""
    replicas = vars(model).get("_replicas")
    groups = replicas.groups(info.blob for info in rows) if replicas else ()
    return {str(blob) for group in groups for blob in group[1:]}


def clipped(net: Net, info: ParameterInfo, ratio: BlobReference) -> ParameterInfo:
    """The parameter with its gradient scaled."""
    if isinstance(info.grad, GradientSlice):
        # Not in place: its values are the gradient of a `Gather`'s result, which others may share.
        values = net.WeightedSum([info.grad.values, ratio], info.blob + "_grad_clipped")
        scaled = copy.copy(info)
        scaled.grad = GradientSlice(info.grad.indices, values)
        return scaled
    net.WeightedSum([info.grad, ratio], info.grad)
    return info
