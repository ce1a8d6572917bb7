"""Which device each blob of a net lies on, and explicit copies between devices.

The executor needs no such copies, since an operator fetches its inputs from any device. Caffe2
does, and scripts go on to use the names that it gives them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from brew.graph.blob import blob_name
from brew.graph.net import Net, definition_of, origins_of
from brew.ops.base.operator import is_registered, operator_class
from brew.proto.caffe2_pb2 import PROTO_CUDA, PROTO_HIP, DeviceOption, NetDef, OperatorDef

Devices = dict[str, DeviceOption]

# Operators that take their inputs from the CPU wherever they run, and those that give to it.
_READ_FROM_CPU = frozenset({"CopyCPUToGPU", "CopyFromCPUInput", "LearningRate", "Iter"})
_WRITE_TO_CPU = frozenset({"CopyGPUToCPU", "EnsureCPUOutput", "Iter"})


def IsGPUDeviceType(device_type: int) -> bool:
    """Whether a `DeviceOption`'s type is CUDA or HIP."""
    return device_type in (PROTO_CUDA, PROTO_HIP)


def device_option_equal(
    opt1: DeviceOption | None,
    opt2: DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Whether two options name one device."""
    if opt1 is None or opt2 is None:
        return opt1 is opt2
    return (
        _label(opt1) == _label(opt2)
        and (ignore_node_name or opt1.node_name == opt2.node_name)
        and (ignore_random_seed or opt1.random_seed == opt2.random_seed)
    )


def _label(option: DeviceOption) -> str:
    return f"gpu_{option.device_id}" if IsGPUDeviceType(option.device_type) else "cpu"


def _device_of(definition: OperatorDef, net: NetDef) -> DeviceOption:
    option = DeviceOption()
    option.CopyFrom(net.device_option)
    option.MergeFrom(definition.device_option)
    return option


def _output_device(definition: OperatorDef, net: NetDef) -> DeviceOption:
    fixed = is_registered(definition.type) and operator_class(definition.type).fixed_device
    on_cpu = fixed or definition.type in _WRITE_TO_CPU
    return DeviceOption() if on_cpu else _device_of(definition, net)


def _input_device(definition: OperatorDef, net: NetDef) -> DeviceOption:
    return DeviceOption() if definition.type in _READ_FROM_CPU else _device_of(definition, net)


def InferOpBlobDevices(op: OperatorDef) -> tuple[list[DeviceOption], list[DeviceOption]]:
    """The device of each of an operator's inputs, and of each of its outputs."""
    return [_input_device(op, NetDef()) for _ in op.input], [
        _output_device(op, NetDef()) for _ in op.output
    ]


def InferOpBlobDevicesAsDict(op: OperatorDef) -> tuple[Devices, Devices]:
    """`InferOpBlobDevices`, by the blobs' names."""
    inputs, outputs = InferOpBlobDevices(op)
    return dict(zip(op.input, inputs, strict=True)), dict(zip(op.output, outputs, strict=True))


def InferBlobDevices(net: Net) -> Devices:
    """The device of each blob that the net writes."""
    proto = definition_of(net)
    return {name: _output_device(op, proto) for op in proto.op for name in op.output}


def InjectCrossDeviceCopies(
    net: Net, blob_to_device: Mapping[Any, DeviceOption] | None = None
) -> tuple[Net, Devices]:
    """A net that copies each blob to the devices that read it, and where its blobs end up.

    A blob from outside lies on the CPU, unless `blob_to_device` says otherwise.
    """
    devices = {blob_name(blob): option for blob, option in (blob_to_device or {}).items()}
    source = definition_of(net)
    result = net.Clone(f"{source.name}_cross_device", op_id_mask=[])
    copies: dict[str, set[str]] = {}
    for original, origin in zip(source.op, origins_of(net).of(source.op), strict=True):
        definition = OperatorDef()
        definition.CopyFrom(original)
        target = _input_device(original, source)
        for index, name in enumerate(original.input):
            home, copy = devices.setdefault(name, DeviceOption()), f"{name}_{_label(target)}"
            if (
                not name
                or _label(home) == _label(target)
                or original.type in ("Copy", "EnsureCPUOutput")
            ):
                continue
            if copy not in copies.setdefault(name, set()):
                result.Proto().op.append(_copy(name, copy, home, target))
                copies[name].add(copy)
                devices[copy] = target
            definition.input[index] = copy
        for name in original.output:
            copies.pop(name, None)
            devices[name] = _output_device(original, source)
        result.Proto().op.append(definition)
        origins_of(result).record(definition, origin)
    return result, devices


def _copy(name: str, copy: str, home: DeviceOption, target: DeviceOption) -> OperatorDef:
    if not IsGPUDeviceType(target.device_type):
        return OperatorDef(type="CopyGPUToCPU", input=[name], output=[copy], device_option=home)
    op_type = "Copy" if IsGPUDeviceType(home.device_type) else "CopyCPUToGPU"
    return OperatorDef(type=op_type, input=[name], output=[copy], device_option=target)


def InjectDeviceCopiesAmongNets(
    nets: Iterable[Net], blob_to_device_init: Mapping[Any, DeviceOption] | None = None
) -> tuple[list[Net], Devices]:
    """`InjectCrossDeviceCopies` for nets that run in this order."""
    results, devices = [], dict(blob_to_device_init or {})
    for net in nets:
        result, devices = InjectCrossDeviceCopies(net, devices)
        results.append(result)
    return results, devices


def InjectDeviceCopiesAmongNetsWithoutB2D(
    nets: Iterable[Net], blob_to_device_init: Mapping[Any, DeviceOption] | None = None
) -> list[Net]:
    """Only the nets of `InjectDeviceCopiesAmongNets`."""
    return InjectDeviceCopiesAmongNets(nets, blob_to_device_init)[0]
