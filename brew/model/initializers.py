"""Initializers: how a parameter gets its first value."""

from collections.abc import Mapping, Sequence
from typing import Any

from brew.graph.blob import BlobReference
from brew.graph.net import Net
from brew.model.parameters import ParameterInfo
from brew.proto.caffe2_pb2 import TensorProto

# A fill operator's name and arguments, such as `("GaussianFill", {"std": 0.01})`.
Fill = tuple[str, Mapping[str, Any]]


class Initializer:
    """Fills a parameter with an operator: `Initializer("GaussianFill", std=0.01)`."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Choose the operator."""
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        """Add the fill to `init_net`."""
        return ParameterInfo(None, self._fill(param_name, init_net, shape), shape=shape)

    def _fill(self, name: BlobReference, init_net: Net, shape: Sequence[int]) -> BlobReference:
        if self.operator_name is None:
            raise TypeError(
                f"The initializer of {str(name)!r} names no operator, such as 'XavierFill'."
            )
        return getattr(init_net, self.operator_name)(
            [], name, **{"shape": shape, **self.operator_kwargs}
        )


class ExternalInitializer(Initializer):
    """Adds no fill: the value is fed, loaded or shared with another model."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        return ParameterInfo(None, BlobReference(param_name, init_net), shape=shape)


class PseudoFP16Initializer(Initializer):
    """Fills a float32 `<name>_fp32`, and makes the parameter its float16 copy."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        master = self._fill(param_name + "_fp32", init_net, shape)
        param = init_net.FloatToHalf(master, param_name)
        return ParameterInfo(None, param, shape=shape, blob_copy={TensorProto.FLOAT: master})


# Its name in early releases of Caffe2.
pFP16Initializer = PseudoFP16Initializer


class ReversePseudoFP16Initializer(Initializer):
    """Fills a float32 parameter, and makes a float16 copy of it called `<name>_fp16`."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        param = self._fill(param_name, init_net, shape)
        half = init_net.FloatToHalf(param, param_name + "_fp16")
        return ParameterInfo(None, param, shape=shape, blob_copy={TensorProto.FLOAT16: half})


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    """An initializer of the given class, with the given fill or else the default one."""
    fill = operator_name_and_kwargs or default_operator_name_and_kwargs
    if isinstance(fill, str) or len(fill) != 2:
        raise TypeError(f"Expected a fill such as ('GaussianFill', {{'std': 0.01}}), not {fill!r}.")
    return (initializer_class or Initializer)(fill[0], **fill[1])
