"""Pieces that several helpers are made of."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from brew.errors import BrewError
from brew.graph.blob import Blob, BlobReference
from brew.model.helper import ModelHelper, Tags
from brew.model.initializers import ExternalInitializer, Fill, Initializer, update_initializer
from brew.model.parameters import ParameterTags

InitializerClass = type[Initializer] | None


def expect_model(model: Any, caller: str) -> None:
    if not isinstance(model, ModelHelper):
        raise TypeError(f"brew.{caller} takes a ModelHelper first, not {type(model).__name__}.")


def size(name: str, value: Any) -> int:
    """A positive integer. Python 2 scripts divide sizes with `/`, so a whole float will do."""
    if value is None:
        raise BrewError(f"{name} is missing. To leave dim_in out, pass the later sizes by name.")
    if not isinstance(value, Real) or value % 1 or value < 1:
        raise BrewError(f"{name} is {value!r}, but expected a positive whole number.")
    return int(float(value))


def output_name(model: ModelHelper, blob_out: Blob | None) -> Blob:
    return blob_out or model.net.NextName()


def side_output(blob_out: Blob, purpose: str) -> Blob:
    return "_" + blob_out + f"_{purpose}"


def parameter(
    model: ModelHelper, name: Blob, shape: Sequence[int], initializer: Initializer, tags: Tags
) -> BlobReference:
    return model.create_param(
        name, shape, initializer if model.init_params else ExternalInitializer(), tags
    )


def constant_parameter(
    model: ModelHelper,
    name: Blob,
    shape: int | Sequence[int],
    value: float,
    tags: Tags,
    initializer: Initializer | None = None,
) -> BlobReference:
    initializer = initializer or Initializer("ConstantFill", value=float(value))
    return parameter(model, name, [shape] if isinstance(shape, int) else shape, initializer, tags)


def weight(
    model: ModelHelper, layer: Blob, shape: Sequence[int], fill: Fill | None, kind: InitializerClass
) -> BlobReference:
    initializer = update_initializer(kind, fill, ("XavierFill", {}))
    return parameter(model, layer + "_w", shape, initializer, ParameterTags.WEIGHT)


def bias(
    model: ModelHelper,
    layer: Blob,
    count: int,
    fill: Fill | None,
    kind: InitializerClass,
    frozen: bool = False,
) -> BlobReference:
    initializer = update_initializer(kind, fill, ("ConstantFill", {}))
    return parameter(model, layer + "_b", [count], initializer, bias_tags(frozen))


def bias_tags(frozen: bool) -> list[str]:
    return [ParameterTags.BIAS] + [ParameterTags.COMPUTED_PARAM] * bool(frozen)


def with_engine(use_cudnn: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The engine is recorded as Caffe2 records it. It never changes what is computed."""
    return {"engine": "CUDNN", **kwargs} if use_cudnn else kwargs
