"""`ModelHelper`: two nets and a table of parameters."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from brew.errors import BlobError, BrewError, OperatorError, Origin, did_you_mean, user_line
from brew.graph.blob import (
    Blob,
    BlobOrBlobs,
    BlobReference,
    blob_name,
    gradient_values,
)
from brew.graph.net import GradientMap, Net, definition_of, origins_of, writer
from brew.graph.scope import CurrentNameScope, as_prefix
from brew.model.attributes import GradientsView, OwnNet, TableView
from brew.model.freezing import Freezing
from brew.model.holding import HeldStatistics
from brew.model.initializers import Initializer
from brew.model.inputs import declare_input, example_shapes
from brew.model.joined import joined_parameters
from brew.model.loss_scaling import add_scaled_gradients
from brew.model.parameters import ParameterInfo, ParameterTable, ParameterTags, matching
from brew.model.sharing import parameter_name
from brew.ops.base.left_out import missing_hint
from brew.ops.base.operator import is_registered, registered_operators
from brew.ops.base.spec import type_name
from brew.ops.base.storage import set_storage, storage_of
from brew.proto.caffe2_pb2 import NetDef
from brew.summary.analysis import summarize, unfilled
from brew.summary.table import Summary

Tags = str | Iterable[str] | None

# How a complete net marks the operators that came from `param_init_net`.
_OF_INIT_NET = "/param_init_net"


class ModelHelper:
    """A model under construction, to be passed to helpers such as `brew.conv`.

    Args:
        name: The name of `net`.
        init_params: False makes helpers add no fills, for a model that uses another's parameters.
        allow_not_known_ops: Accepted for Caffe2's sake: `model.<Operator>(...)` always works.
        skip_sparse_optim: Keep parameters with sparse gradients from the optimizer.
        param_model: A model whose `param_init_net` and parameters this one shares.
        arg_scope: Default keywords for every helper, such as `{"order": "NHWC"}`.
        storage: `"float16"` or `"bfloat16"` stores activations and their gradients in that type,
            and scales the loss. Parameters stay float32.

    Attributes:
        net: The net that computes.
        param_init_net: The net that fills the parameters, to be run once.
        params: The parameters that are trained. Taking one out freezes it.
        weights: The parameters tagged as weights, to which weight decay applies.
        biases: The parameters tagged as biases.
        computed_params: The parameters that are saved but never trained.
        param_to_grad: Each trained parameter's gradient, after `AddGradientOperators`. Taking an
            entry out freezes the parameter.
        inputs: The blobs to feed: those of an imported model, and then those of `input`.
        outputs: The results of an imported model.
    """

    net, param_init_net = OwnNet(), OwnNet()
    params = TableView(None)
    weights = TableView(ParameterTags.WEIGHT)
    biases = TableView(ParameterTags.BIAS)
    computed_params = _computed_params = TableView(ParameterTags.COMPUTED_PARAM)
    param_to_grad = GradientsView()

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: "ModelHelper | None" = None,
        arg_scope: Mapping[str, Any] | None = None,
        storage: str | None = None,
    ) -> None:
        self.name = name or "model"
        self._table: ParameterTable = param_model._table if param_model else ParameterTable()
        self._freezing = Freezing(self._table)
        self._held = HeldStatistics()
        self.net = Net(self.name)
        if storage is not None:
            set_storage(self.net.Proto(), storage)
        self.param_init_net = (
            param_model.param_init_net if param_model else Net(f"{self.name}_init")
        )
        self._gradients: GradientMap = param_model.param_to_grad if param_model else {}
        self.grad_map: GradientMap = {}
        self.inputs: list[BlobReference] = []
        self.outputs: list[BlobReference] = []
        self.gradient_ops_added = False
        self._differentiated_at: Origin | None = None
        self.init_params = init_params
        self.allow_not_known_ops = allow_not_known_ops
        self.skip_sparse_optim = skip_sparse_optim
        self._devices: list[int] = []
        defaults = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False}
        self._arg_scope: dict[str, Any] = defaults | dict(arg_scope or {})

    @property
    def arg_scope(self) -> dict[str, Any]:
        """The default keywords of every helper."""
        return self._arg_scope

    @property
    def storage(self) -> str:
        """The name of the type that activations are stored in."""
        return type_name(storage_of(definition_of(self.net)) or torch.float32)

    def get_name(self) -> str:
        """The model's name."""
        return self.name

    def Proto(self) -> NetDef:
        """The `NetDef` of `net`."""
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        """The `NetDef` of `param_init_net`."""
        return self.param_init_net.Proto()

    def GetCompleteNet(self) -> Net:
        """One net that fills the parameters and then computes."""
        complete = self.param_init_net.Clone(f"{self.name}_complete_net")
        for op in complete.Proto().op:
            op.debug_info += _OF_INIT_NET
        return complete.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: Net) -> None:
        """Take as `param_init_net` and `net` the two parts of what `GetCompleteNet` gave."""
        fills = [_OF_INIT_NET in op.debug_info for op in net.Proto().op]
        self.param_init_net, self.net = (
            net.Clone(
                f"{net.Name()}/generated_{name}",
                op_id_mask=[at for at, is_fill in enumerate(fills) if is_fill == wanted],
                update_external_list=True,
            )
            for name, wanted in (("param_init_net", True), ("net", False))
        )

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """`RunAllOnGPU` of both nets."""
        self.param_init_net.RunAllOnGPU(gpu_id, use_cudnn)
        self.net.RunAllOnGPU(gpu_id, use_cudnn)

    def GetDevices(self) -> list[int]:
        """The devices that the model has been spread over."""
        if not self._devices:
            raise BrewError(f"Model {self.name!r} has not been spread over devices.")
        return self._devices

    def CreateDB(
        self, blob_out: Blob, db: str | os.PathLike[str], db_type: str, **kwargs: Any
    ) -> BlobReference:
        """A reader of a database, which `param_init_net` opens."""
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self,
        unused_blob_in: Any,
        blob_out: BlobOrBlobs,
        batch_size: int,
        db: str | os.PathLike[str],
        db_type: str,
        **kwargs: Any,
    ) -> Any:
        """Read a batch from a database of `TensorProtos` on every run of the net."""
        reader = self.CreateDB(f"dbreader_{os.fspath(db)}", db, db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size, **kwargs)

    def input(
        self, name: Blob, shape: Sequence[int | str], dtype: Any = "float32"
    ) -> BlobReference:
        """Declare a blob that is fed: `model.input("images", ["batch", 3, 32, 32])`.

        A size that varies has a name, and is the same wherever that name stands. The blobs that
        follow then know their `shape`, helpers need no `dim_in`, and what is fed is checked.
        """
        self.inputs.append(declare_input(self.net, name, shape, dtype))
        return self.inputs[-1]

    def freeze(self, *patterns: BlobOrBlobs, statistics: bool = True) -> None:
        """Keep parameters from being trained, by names or shell patterns such as `"layer1*"`.

        Call it before adding the optimizer. A batch norm whose running mean is matched too runs in
        test mode, so that its statistics stay as they are, unless `statistics` is False.
        """
        rows = matching(all_parameters(self), patterns)
        if statistics:
            self._held.hold(self.net, {info.name for info in rows})
        for info in rows:
            if ParameterTags.COMPUTED_PARAM not in info.tags and self._table.get(info.blob):
                self._table.retag(info.blob, add=[ParameterTags.FROZEN])

    def unfreeze(self, *patterns: BlobOrBlobs) -> None:
        """Undo `freeze`, or any other way of freezing. Call it before adding the optimizer."""
        rows = matching(all_parameters(self), patterns)
        self._held.release(self.net, {info.name for info in rows})
        for info in rows:
            if ParameterTags.COMPUTED_PARAM not in info.tags:
                self._table.insert(info, ())
                self._table.retag(info.blob, remove=[ParameterTags.FROZEN])
                if info.blob in self.grad_map and info.blob not in self.param_to_grad:
                    self.param_to_grad[info.blob] = self.grad_map[info.blob]

    def create_param(
        self, param_name: Blob, shape: Sequence[int], initializer: Initializer, tags: Tags = None
    ) -> BlobReference:
        """Add a parameter and its fill. A name that the model already has is shared.

        A name given as a string follows name scopes and `ParameterSharing`.
        """
        name = parameter_name(param_name) if isinstance(param_name, str) else blob_name(param_name)
        known = self._table.get(name)
        if known is None or known.shape is None:
            if not hasattr(initializer, "create_param") or isinstance(initializer, type):
                raise TypeError(
                    f"Expected an object like Initializer('XavierFill'), not {initializer!r}."
                )
            known_tags = known.tags if known else ()
            known = initializer.create_param(BlobReference(name), self.param_init_net, shape)
            self._table.insert(known, [*known_tags, *_tag_list(tags)])
        elif list(known.shape) != list(shape):
            raise BlobError(
                f"Parameter {name!r} already exists with shape {tuple(known.shape)}, so it cannot "
                f"be shared as {tuple(shape)}. Give this layer a name of its own."
                + _both_lines(self._line_of_fill(name))
            )
        return known.blob

    def _line_of_fill(self, name: str) -> Origin | None:
        fill = writer(self.param_init_net, name)
        return None if fill is None else origins_of(self.param_init_net).of([fill])[0]

    def Validate(self) -> None:
        """Accepted for Caffe2's sake: it looks for a parameter listed twice, and none can be."""

    def AddParameter(self, param: Blob, tags: Tags = None) -> None:
        """Make an existing blob a parameter."""
        self._table.retag(param, add=_tag_list(tags))

    def get_param_info(self, param: Blob) -> ParameterInfo | None:
        """A parameter's shape, tags and gradient, or None for another blob."""
        return self._table.get(param)

    def GetParams(
        self, namescope: str | None = None, top_scope: bool = False
    ) -> list[BlobReference]:
        """The trained parameters in a name scope: by default, the current one."""
        return _within(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The computed parameters in a name scope: by default, the current one."""
        return _within(namescope, self.computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The trained parameters, then the computed ones."""
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def AddGradientOperators(
        self, ys: BlobOrBlobs | Mapping[Any, Blob | None], skip: int = 0
    ) -> GradientMap:
        """`net.AddGradientOperators`, which also fills in `param_to_grad`.

        With half storage it adds loss scaling too. Parameters' gradients come out unscaled.
        """
        if self.gradient_ops_added:
            raise BrewError(
                "The model already has its gradient operators. Pass all the losses to one call. "
                "If a notebook cell was run again, make the model in the same cell as its layers."
                + _both_lines(self._differentiated_at)
            )
        if self.storage == "float32":
            gradients = self.net.AddGradientOperators(ys, skip)
        else:
            gradients = add_scaled_gradients(
                self.net, self.param_init_net, ys, skip, self.params, all_computed(self)
            )
        set_gradients(self, gradients)
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[BlobReference]) -> GradientMap:
        """The gradients of those of `params` that have one."""
        if not self.gradient_ops_added:
            raise BrewError(
                "The model has no gradients yet: call model.AddGradientOperators([loss]) first."
            )
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Blob] | None = None) -> list[ParameterInfo]:
        """The rows of the trained parameters that have a gradient: all, or those in `params`."""
        grads = self.get_param_to_grad(self.params) | self.param_to_grad
        trained, withheld, rows = set(self.params), self._freezing.withheld, []
        for param in self.params if params is None else params:
            info = self._table.get(param)
            if info is None:
                hint = did_you_mean(blob_name(param), map(str, trained))
                raise BlobError(f"The model has no parameter {blob_name(param)!r}.{hint}")
            if info.blob in trained and info.blob in grads and info.name not in withheld:
                info.grad = grads[info.blob]
                if isinstance(info.grad, BlobReference) or not self.skip_sparse_optim:
                    rows.append(info)
        return rows

    def summary(self, shapes: Mapping[Any, Any] | None = None, /, **named: Any) -> Summary:
        """A table of the forward operators, with parameters and FLOPs. Nothing is run.

        With a shape or an example for each input, it has the shapes of the outputs too. Declared
        inputs need none: a named size is 1 unless it is given, as in `summary(batch=8)`.
        """
        rows = all_parameters(self)
        learnt = [info for info in rows if ParameterTags.COMPUTED_PARAM not in info.tags]
        tags = {info.name: "bias" for info in learnt if ParameterTags.BIAS in info.tags}
        tags |= {info.name: "weight" for info in learnt if ParameterTags.WEIGHT in info.tags}
        known = {info.name: info.shape for info in rows}
        model = unfilled(self.net, self.param_init_net, known, {info.name for info in learnt})
        given = {blob_name(name): x for name, x in {**(shapes or {}), **named}.items()}
        examples = example_shapes(definition_of(self.net), given)
        examples = {n: x for n, x in examples.items() if n in model.inputs or n in given}
        try:
            return summarize(model, examples, tags)
        except OperatorError:
            if given:
                raise
            # A size of 1 does not suit every net.
            return summarize(model, {}, tags)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not is_registered(op_type):
            hint = "" if op_type.startswith("_") else missing_hint(op_type, dir(self))
            raise AttributeError(f"There is no operator or model attribute {op_type!r}.{hint}")
        return getattr(self.net, op_type)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registered_operators()]


def table_of(model: ModelHelper) -> ParameterTable:
    return model._table


def freezing_of(model: ModelHelper) -> Freezing:
    return model._freezing


def all_parameters(model: ModelHelper) -> list[ParameterInfo]:
    """What is loaded, saved and counted: trained, frozen, computed, or of a joined net."""
    joined = joined_parameters(model.net, model.param_init_net)
    return [*model._table, *(info for info in joined if model._table.get(info.blob) is None)]


def all_computed(model: ModelHelper) -> list[BlobReference]:
    rows = all_parameters(model)
    return [info.blob for info in rows if ParameterTags.COMPUTED_PARAM in info.tags]


def set_gradients(model: ModelHelper, gradients: GradientMap) -> None:
    model.grad_map, model.gradient_ops_added = gradients, True
    model._differentiated_at = user_line()
    model._freezing.gradients = {str(x): str(gradient_values(dx)) for x, dx in gradients.items()}
    model._gradients = model.get_param_to_grad(model.params)
    for info in model._table:
        info.grad = model.param_to_grad.get(info.blob)


def _both_lines(first: Origin | None) -> str:
    return f"\n  first added at {first}\n  added again at {user_line()}" if first else ""


def _tag_list(tags: Tags) -> list[str]:
    return [tags] if isinstance(tags, str) else list(tags or ())


def _within(namescope: str | None, params: Iterable[BlobReference]) -> list[BlobReference]:
    prefix = CurrentNameScope() if namescope is None else as_prefix(namescope)
    return [param for param in params if param.GetNameScope().startswith(prefix)]
