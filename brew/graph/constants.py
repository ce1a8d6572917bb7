"""The fill behind `Net.Const`."""

from typing import Any

import numpy as np

_FILLS = {
    "bool": "GivenTensorBoolFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
}


def constant_fill(values: Any, dtype: Any) -> tuple[str, dict[str, Any]]:
    """An operator's type and arguments. As in Caffe2, other numbers become float32."""
    array = np.asarray(values, dtype)
    strings = array.dtype.kind in "SUO"
    fill = "GivenTensorStringFill" if strings else _FILLS.get(array.dtype.name, "GivenTensorFill")
    if fill == "GivenTensorFill":
        array = array.astype(np.float32)
    return fill, {"shape": array.shape, "values": array}
