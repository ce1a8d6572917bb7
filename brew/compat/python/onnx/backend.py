"""Caffe2's ONNX backend, over `brew.load`'s importer."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from brew.errors import BlobError, optional_module
from brew.importing.models import read_onnx
from brew.io.loading import files_of, predictor_of
from brew.io.pair import init_net_for
from brew.plan.blobs import from_blob
from brew.proto.caffe2_pb2 import NetDef
from brew.runtime.serving.predictor import frozen

__all__ = ["Caffe2Backend", "Caffe2Rep", "prepare", "run_model", "run_node", "supports_device"]

_onnx = optional_module("onnx", extra="onnx")
_base = optional_module("onnx.backend.base", extra="onnx")


class Caffe2Rep(_base.BackendRep):  # type: ignore[misc,name-defined]
    """A model that is ready to run."""

    def __init__(self, model: Any, device: str) -> None:
        files = files_of(read_onnx(model))
        self.uninitialized, self.predict_net = list(files.inputs or ()), files.predict
        self._outputs = [each.name for each in model.graph.output]
        self._fed: dict[str, Any] = {}
        self._predictor = predictor_of(
            files, None, None, device=device.lower(), storage=None, trusted=False
        )
        self.workspace = SimpleNamespace(FetchBlob=self._fetch)

    @property
    def init_net(self) -> NetDef:
        model = frozen(self._predictor)
        return init_net_for(self.predict_net, model.weights, model.computed)

    def _fetch(self, name: str) -> Any:
        """A weight, or an input of the latest run."""
        if name in self._fed:
            return np.array(self._fed[name])
        if name not in (weights := frozen(self._predictor).weights):
            raise BlobError(f"{name!r} is no weight of the model, and no input that has been fed.")
        return from_blob(name, weights[name])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list or a dictionary. The outputs go by position or name."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self.uninitialized):
                raise BlobError(f"Expected a list with one array for each of {self.uninitialized}.")
            inputs = dict(zip(self.uninitialized, arrays, strict=True))
        self._fed, results = dict(inputs), self._predictor(inputs)
        return _base.namedtupledict("Outputs", self._outputs)(*map(results.get, self._outputs))


class Caffe2Backend(_base.Backend):  # type: ignore[misc,name-defined]
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Caffe2Rep:
        return Caffe2Rep(model, device)

    @classmethod
    def run_node(
        cls,
        node: Any,
        inputs: Mapping[str, Any] | Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        opset_version: int | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        helper, names = _onnx.helper, list(filter(None, node.input))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(x) for name, x in given.items()}
        typed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
        opsets = [helper.make_opsetid("", opset_version or _onnx.defs.onnx_opset_version())]
        graph = helper.make_graph([node], "node", typed, outputs)
        model = _onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
        return cls.prepare(model, device).run(arrays)

    @classmethod
    def onnx_graph_to_caffe2_net(cls, model: Any, device: str = "CPU") -> tuple[NetDef, NetDef]:
        """`(init_net, predict_net)`."""
        prepared = cls.prepare(model, device)
        return prepared.init_net, prepared.predict_net

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and torch.cuda.is_available())


prepare, run_model = Caffe2Backend.prepare, Caffe2Backend.run_model
run_node, supports_device = Caffe2Backend.run_node, Caffe2Backend.supports_device
