"""Making single operators."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from brew.errors import BrewError, Origin, user_line
from brew.graph.blob import BlobOrBlobs, ScopedBlobReference, blob_list, blob_name, one_or_more
from brew.graph.callbacks import Callback, Function, register_callbacks
from brew.graph.scope import CurrentDeviceScope
from brew.ops.base.operator import is_registered
from brew.ops.base.provenance import located
from brew.ops.base.unread import apply_or_refuse
from brew.proto.arguments import set_arguments
from brew.proto.caffe2_pb2 import Argument, DeviceOption, OperatorDef

# Operators that are in no net yet, with the lines that made them. Protobuf messages take no
# attributes and no weak references, so the latest few are held here.
_loose: OrderedDict[int, tuple[OperatorDef, Origin]] = OrderedDict()
_LOOSE_LIMIT = 256

# Called with each new operator. Immediate mode runs them from here.
on_creation: list[Callable[[OperatorDef], None]] = []


def define_operator(
    operator_type: str,
    inputs: BlobOrBlobs,
    outputs: BlobOrBlobs,
    name: str = "",
    control_input: BlobOrBlobs | None = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    definition = OperatorDef(
        type=operator_type,
        name=name,
        # An empty name leaves an optional input out, in any name scope.
        input=(blob_name(blob) and str(ScopedBlobReference(blob)) for blob in one_or_more(inputs)),
        output=map(str, blob_list(outputs)),
        control_input=map(str, blob_list(control_input or ())),
        device_option=CurrentDeviceScope() if device_option is None else device_option,
        engine=engine,
        debug_info=debug_info,
    )
    if (seed := kwargs.pop("random_seed", None)) is not None:
        definition.device_option.random_seed = seed
    set_arguments(definition, **{key: value for key, value in kwargs.items() if value is not None})
    # Ready-made arguments come from existing nets, which stay as Caffe2 read them.
    ready = [each for each in arg or () if kwargs.get(each.name) is None]
    try:
        apply_or_refuse(definition)
    except BrewError as error:
        raise located(error, definition, user_line()) from None
    set_arguments(definition, **dict.fromkeys(each.name for each in ready))
    definition.arg.extend(ready)
    for observe in on_creation:
        observe(definition)
    return definition


def CreateOperator(
    operator_type: str,
    inputs: BlobOrBlobs,
    outputs: BlobOrBlobs,
    name: str = "",
    control_input: BlobOrBlobs | None = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """An operator that is in no net, under the current name and device scopes.

    The keywords `control_input`, `device_option`, `arg`, `engine`, `debug_info` and
    `random_seed` set those fields. Any other becomes an argument, unless it is None.
    """
    fields = name, control_input, device_option, arg, engine, debug_info
    definition = define_operator(operator_type, inputs, outputs, *fields, **kwargs)
    _loose[id(definition)] = definition, user_line()
    if len(_loose) > _LOOSE_LIMIT:
        _loose.popitem(last=False)
    return definition


def CreatePythonOperator(
    f: Callback,
    inputs: BlobOrBlobs,
    outputs: BlobOrBlobs,
    grad_f: Callback | None = None,
    pass_workspace: bool = False,
    python_func_type: Function | None = None,
    *args: Any,
    **kwargs: Any,
) -> OperatorDef:
    """`CreateOperator` for an operator that calls a function, as `Net.Python` describes."""
    token = register_callbacks(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator("Python", inputs, outputs, *args, token=token, **kwargs)


def origin_of_loose(definition: OperatorDef) -> Origin:
    """The line that made an operator, or else the line that is using it now."""
    entry = _loose.get(id(definition))
    return entry[1] if entry else user_line()


def IsOperator(op_type: str) -> bool:
    """Whether an operator of this name exists."""
    return is_registered(op_type)


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    """Whether an operator of this name exists. Each accepts every engine."""
    return is_registered(op_type)
