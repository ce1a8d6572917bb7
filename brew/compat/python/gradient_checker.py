"""Checking gradients against central differences."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from brew import core, workspace
from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference, GradientSlice
from brew.graph.net import Net
from brew.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from brew.proto.tensors import Array

__all__ = ["GradientChecker", "NetGradientChecker", "getGradientForOp"]

Feeds = Mapping[Any, Any]
Workspace = workspace.C.Workspace


def getGradientForOp(op: OperatorDef) -> tuple[list[OperatorDef], list[Any]]:
    """An operator's gradient operators, and its inputs' gradients, given `<output>_grad`."""
    return core.GradientRegistry.GetGradientForOp(op, [f"{name}_grad" for name in op.output])


def _ran(net: Net | NetDef, feeds: Feeds, devices: Feeds | None = None) -> Workspace:
    """A new workspace, so that the user's own is left as it is."""
    blobs = Workspace()
    for name, value in feeds.items():
        blobs.feed_blob(name, value, (devices or {}).get(name))
    blobs.run(net)
    return blobs


def _dense(blobs: Workspace, grad: Blob | GradientSlice, like: Array) -> Array:
    if not isinstance(grad, GradientSlice):
        return blobs.fetch_blob(grad)
    dense = np.zeros_like(like)
    np.add.at(dense, blobs.fetch_blob(grad.indices), blobs.fetch_blob(grad.values))
    return dense


def _estimate(loss: Callable[[Array], float], at: Array, step: float) -> Array:
    estimate = np.zeros_like(at)
    for index in np.ndindex(at.shape):
        above, below = at.copy(), at.copy()
        above[index] += step
        below[index] -= step
        estimate[index] = (loss(above) - loss(below)) / (2 * step)
    return estimate


class GradientChecker:
    """Checks one operator. The loss is half the sum of its outputs' squares."""

    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: Mapping[str, DeviceOption] | None = None,
    ) -> None:
        self._stepsize, self._threshold = stepsize, threshold
        self._device, self._input_devices = device_option, input_device_options or {}

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Array],
        input_to_check: int,
        outputs_with_grads: Iterable[int],
        grad_ops: Iterable[OperatorDef] | None = None,
        input_device_options: Mapping[str, DeviceOption] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, Array, Array]:
        """Whether the two agree within `threshold`, then the gradient and its estimate.

        Args:
            op: The operator.
            inputs: An array for each of its inputs.
            input_to_check: The position of the input whose gradient is checked.
            outputs_with_grads: The positions of the outputs that count towards the loss.
            grad_ops: Operators that write `<input>_grad`. By default, the operator's own.
            input_device_options: Where to feed inputs, by name.
            ensure_outputs_are_inferred: Accepted for Caffe2's sake: shapes are always checked.
        """
        feeds, name = dict(zip(op.input, inputs, strict=True)), op.input[input_to_check]
        devices = {**self._input_devices, **(input_device_options or {})}
        targets = [op.output[index] for index in outputs_with_grads]
        forward = NetDef(name="gradient_check", op=[op], device_option=self._device)

        def outputs(value: Array) -> list[Array]:
            return list(map(_ran(forward, feeds | {name: value}, devices).fetch_blob, targets))

        def loss(value: Array) -> float:
            return sum(np.square(output, dtype=float).sum() for output in outputs(value)) / 2

        net, at = Net(forward), np.asarray(feeds[name])
        if grad_ops is None:
            seeds = {target: f"_{target}_seed" for target in targets}
            grad = _gradient_of(name, net.AddGradientOperators(seeds))
        else:
            seeds, grad = {target: f"{target}_grad" for target in targets}, f"{name}_grad"
            net.extend_ops(grad_ops)
        feeds_with_seeds = feeds | dict(zip(seeds.values(), outputs(at), strict=True))
        computed = _dense(_ran(net, feeds_with_seeds, devices), grad, at)
        estimate = _estimate(loss, at, self._stepsize)
        agree = computed.shape == at.shape and np.allclose(
            computed, estimate, rtol=self._threshold, atol=self._threshold
        )
        return bool(agree), computed, estimate


def _gradient_of(name: Blob, gradients: Mapping[Any, Any]) -> Blob | GradientSlice:
    if name not in gradients:
        raise BrewError(f"No gradient reaches {str(name)!r}, so there is none to check.")
    return gradients[name]


class NetGradientChecker:
    """Checks whole nets. The loss is the sum of the outputs. A mismatch is an AssertionError."""

    @staticmethod
    def Check(
        net: Net,
        outputs_with_grad: Sequence[Blob],
        input_values: Feeds,
        input_to_check: Blob,
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> tuple[Array, Array]:
        """One input's gradient and its estimate, which agree within `threshold`."""
        feeds, name = (
            {str(blob): value for blob, value in input_values.items()},
            str(input_to_check),
        )
        full, at = net.Clone(f"{net}_with_gradients"), np.asarray(feeds[name])
        grad = _gradient_of(name, full.AddGradientOperators(outputs_with_grad))

        def loss(value: Array) -> float:
            blobs = _ran(net, feeds | {name: value})
            return sum(blobs.fetch_blob(blob).sum(dtype=float) for blob in outputs_with_grad)

        computed, estimate = _dense(_ran(full, feeds), grad, at), _estimate(loss, at, step_size)
        shown = str(full.Proto()) if print_net else ""
        np.testing.assert_allclose(computed, estimate, threshold, threshold, err_msg=shown)
        return computed, estimate

    @staticmethod
    def CompareNets(
        nets: Sequence[Net],
        outputs: Sequence[Sequence[BlobReference]],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Sequence[Blob],
        input_values: Feeds | None = None,
        threshold: float = 1e-7,
        print_net_images: bool = False,
    ) -> None:
        """Check that nets give the same outputs, listed for each net, and the same gradients."""
        results = []
        for net, blobs_out in zip(nets, outputs, strict=True):
            full = net.Clone(f"{net}_with_gradients")
            gradients = full.AddGradientOperators([blobs_out[i] for i in outputs_with_grad_ids])
            blobs = _ran(full, input_values or {})
            grads = [
                _dense(blobs, _gradient_of(name, gradients), blobs.fetch_blob(name))
                for name in inputs_with_grads
            ]
            results.append([*map(blobs.fetch_blob, blobs_out), *grads])
        for other in results[1:]:
            for got, want in zip(other, results[0], strict=True):
                np.testing.assert_allclose(got, want, threshold, threshold)
