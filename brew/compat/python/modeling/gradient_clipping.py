"""Clipping each parameter's gradient by itself. `max_gradient_norm` clips all of them together."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from brew.errors import BlobError, BrewError, did_you_mean, warn
from brew.graph.blob import Blob, BlobReference, GradientSlice, blob_name, blob_names
from brew.graph.net import Net
from brew.graph.scope import DeviceScope
from caffe2.python.modeling.net_modifier import NetModifier

__all__ = ["GradientClipping"]


class GradientClipping(NetModifier):
    """Call it with the net and `grad_map`, after the gradients and before the optimizer.

    Args:
        grad_clip_method: `"by_norm"` or `"by_value"`.
        clip_norm_type: `"l2_norm"` or `"l1_norm"`.
        clip_threshold: The largest norm.
        use_parameter_norm: Multiply that by the norm of the parameter.
        compute_norm_ratio: Leave the gradient's norm over the parameter's in `<name>_norm_ratio`.
        clip_max: The largest value.
        clip_min: The smallest value.
        blobs_to_include: The parameters whose gradients are clipped. By default, all.
        blobs_to_exclude: Those whose gradients are not. As in Caffe2, nor are sparse ones.
    """

    L1_NORM, L2_NORM, BY_NORM, BY_VALUE = "l1_norm", "l2_norm", "by_norm", "by_value"
    GRAD_CLIP_METHODS, CLIP_GRADIENT_NORM_TYPES = (BY_NORM, BY_VALUE), (L2_NORM, L1_NORM)

    def __init__(
        self,
        grad_clip_method: str,
        clip_norm_type: str = "l2_norm",
        clip_threshold: float = 0.1,
        use_parameter_norm: bool = False,
        compute_norm_ratio: bool = False,
        clip_max: float = 1,
        clip_min: float = -1,
        blobs_to_include: Iterable[Blob] | None = None,
        blobs_to_exclude: Iterable[Blob] | None = None,
    ) -> None:
        for name, value, known in (
            ("grad_clip_method", grad_clip_method, self.GRAD_CLIP_METHODS),
            ("clip_norm_type", clip_norm_type, [*self.CLIP_GRADIENT_NORM_TYPES, None]),
        ):
            if value not in known:
                raise BrewError(f"{name} is {value!r}, but expected {known[0]!r} or {known[1]!r}.")
        self.grad_clip_method, self.clip_norm_type = grad_clip_method, clip_norm_type
        self.clip_threshold, self.use_parameter_norm = float(clip_threshold), use_parameter_norm
        self.compute_norm_ratio = compute_norm_ratio
        self.clip_max, self.clip_min = float(clip_max), float(clip_min)
        self.blobs_to_include, self.blobs_to_exclude = blobs_to_include, blobs_to_exclude

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[Any, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        if grad_map is None:
            raise BrewError("GradientClipping needs grad_map, such as model.param_to_grad.")
        for name, grad in self._chosen(grad_map).items():
            if isinstance(grad, GradientSlice):
                warn(f"The gradient of {name!r} is sparse, so it is not clipped, as in Caffe2.")
                continue
            grad, device = BlobReference(grad), (blob_to_device or {}).get(str(grad))
            with DeviceScope(device) if device else nullcontext():
                if self.grad_clip_method == self.BY_VALUE:
                    net.Clip(grad, grad, max=self.clip_max, min=self.clip_min)
                    continue
                norms = [self._norm(net, grad)]
                if self.use_parameter_norm:
                    norms.append(self._norm(net, BlobReference(name)))
                    if self.compute_norm_ratio:
                        net.Div(norms, net.NextScopedBlob(f"{name}_norm_ratio"))
                net.ClipTensorByScaling([grad, *norms], grad, threshold=self.clip_threshold)

    def _chosen(self, grad_map: Mapping[Any, Any]) -> dict[str, Any]:
        grads = {blob_name(param): grad for param, grad in grad_map.items()}
        included = list(grads) if self.blobs_to_include is None else self.blobs_to_include
        names, excluded = blob_names(included), blob_names(self.blobs_to_exclude or ())
        for name in names:
            if name not in grads:
                raise BlobError(f"grad_map has no {name!r} to clip.{did_you_mean(name, grads)}")
        return {name: grads[name] for name in names if name not in excluded}

    def _norm(self, net: Net, blob: BlobReference) -> BlobReference:
        power = 1 if self.clip_norm_type == self.L1_NORM else 2
        total = net.LpNorm(blob, net.NextScopedBlob(f"{blob}_l{power}_norm"), p=power)
        return total if power == 1 else net.Pow(total, exponent=0.5)
