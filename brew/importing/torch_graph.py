"""Translating a torch module, by way of the graph that `torch.export` gives."""

import operator
import os
import re
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from brew.errors import BrewError, Origin, user_line
from brew.graph.dynamic_axes import GivenAxes, check_listed_inputs, named_axes
from brew.importing import torch_layers, torch_tracing  # noqa: F401
from brew.importing.assembly import DATA_TYPES, END, Assembly, Ref, Role, Unsupported
from brew.importing.finishing import Imported, finished
from brew.importing.torch_functions import FUNCTIONS, Call, by_torch, type_of
from brew.importing.torch_probing import attributes_restored, probe
from brew.importing.torch_tracing import PREFIX
from brew.ops.base.operator import CPU
from brew.ops.base.spec import widened
from brew.plan.blobs import to_blob

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
# Python's own operators work on sizes, which here are tensors with no axes.
_ON_SIZES = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and_": "logical_and",
    "or_": "logical_or",
    "sym_not": "logical_not",
    "sym_max": "maximum",
    "sym_min": "minimum",
    "sym_ite": "where",
    "sym_sqrt": "sqrt",
    "_sym_sqrt": "sqrt",
    "sym_float": "_to_copy",
    "sym_int": "_to_copy",
    "trunc": "_to_copy",
}
_HINTS = ("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")


def import_torch(
    module: torch.nn.Module, example: Mapping[str, Any], dynamic_axes: GivenAxes
) -> Imported:
    if not isinstance(module, torch.nn.Module) or not isinstance(example, Mapping) or not example:
        raise TypeError(
            "from_torch takes a torch.nn.Module and its inputs by name, as {'x': example}."
        )
    check_listed_inputs(dynamic_axes, example)
    device = next((x.device for x in module.parameters()), CPU)
    tensors = [to_blob(name, x, device) for name, x in example.items()]
    axes = [
        named_axes(name, x.ndim, dynamic_axes.get(name, ()), unnamed=True)
        for name, x in zip(example, tensors, strict=True)
    ]
    wrapper = torch_tracing.Wrapper(module, list(example))
    names, no_test_mode = probe(wrapper, tensors)
    try:
        # They are about torch's own workings, and about what recurrent layers do in any export.
        with warnings.catch_warnings(action="ignore"), attributes_restored(module):
            program, lines = torch_tracing.traced(wrapper, tensors, axes)
    except Exception as error:
        reason = str(error).strip().partition("\n\n")[0]
        line = _own_line("".join(traceback.format_exception(error)))
        place = f"\n  at {line}" if line else ""
        raise BrewError(f"torch.export cannot trace the module: {reason}{place}") from error
    translator = _Translator(module, program, no_test_mode)
    return translator.whole(dict(zip(example, axes, strict=True)), names, lines)


def _own_line(trace: str) -> Origin | None:
    """The innermost of the user's lines in a stack trace."""
    frames = (Origin(file, int(line)) for file, line in _FRAME.findall(trace))
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return own[-1] if own else None


def _plain(x: Tensor) -> Tensor:
    return x.detach().to(CPU, widened(x.dtype)).contiguous()


class _Translator:
    def __init__(
        self, module: torch.nn.Module, program: ExportedProgram, no_test_mode: str | None
    ) -> None:
        self._module, self._program, self._assembly = module, program, Assembly()
        self._values: dict[Node, Any] = {}
        self._conditions, self._no_test_mode = self._assembly.conditions, no_test_mode
        self._line = user_line()
        # By their tensors, so that tied ones are one, under the first of their names.
        self._stored: dict[Tensor, Ref] = {}
        for name, x in (*module.named_parameters(), *module.named_buffers()):
            role: Role = "trained" if x.requires_grad else "frozen"
            role = (
                role if isinstance(x, torch.nn.Parameter) and x.is_floating_point() else "computed"
            )
            self._stored[x] = self._assembly.stored(name, _plain(x), role)

    def whole(
        self, inputs: dict[str, dict[int, str]], names: list[str], lines: list[Origin]
    ) -> Imported:
        graph, signature, assembly = (
            self._program.graph,
            self._program.graph_signature,
            self._assembly,
        )
        fed = {name: Ref(assembly, name) for name in inputs}
        waiting = iter(fed.values())
        for node, spec in zip(
            graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
        ):
            if spec.kind == InputKind.USER_INPUT:
                self._values[node] = self._input(
                    x := next(waiting), node.meta["val"], inputs[x.name]
                )
            elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                self._values[node] = self._own(str(spec.target))
            else:
                tensor: Any = self._program.constants[str(spec.target)]
                self._values[node] = assembly.stored(node.name, _plain(tensor), None)
        for node in graph.nodes:
            if node.op == "call_function":
                self._values[node] = self._node(node)
        results = list(
            zip(signature.output_specs, self._read(graph.output_node().args[0]), strict=True)
        )
        returned = [y for spec, y in results if spec.kind == OutputKind.USER_OUTPUT]
        for line, condition in zip(lines, returned[len(names) :], strict=True):
            if isinstance(condition, Ref):
                self._conditions[condition] = (
                    f"With these sizes it would go the other way at {line}"
                )
        outputs = [self._output(name, y) for name, y in zip(names, returned, strict=False)]
        self._update(
            {
                self._own(str(spec.target)): y
                for spec, y in results
                if spec.kind == OutputKind.BUFFER_MUTATION
            }
        )
        name, stored = type(self._module).__name__, list(self._stored.values())
        return finished(name, assembly.body, list(fed.values()), outputs, stored)

    def _own(self, target: str) -> Ref:
        return self._stored[operator.attrgetter(target.removeprefix(PREFIX))(self._module)]

    def _input(self, x: Ref, value: Tensor, names: dict[int, str]) -> Ref:
        self._assembly.scope, self._assembly.origin, x.dtype = x.name, self._line, type_of(value)
        sizes = _static(value)
        ranges = [
            self._program.range_constraints.get(size.node.expr)
            if isinstance(size, torch.SymInt)
            else None
            for size in value.shape
        ]
        sizes = tuple(
            int(each.lower) if each and each.lower == each.upper else size
            for each, size in zip(ranges, sizes, strict=True)
        )
        # torch leaves sizes 0 and 1 out of every range, though its graphs hold for them.
        smallest = [int(each.lower) if each and each.lower > 2 else 0 for each in ranges]
        largest = [int(each.upper) if each and each.upper < END else END for each in ranges]
        is_bounded = any(smallest) or min(largest, default=END) < END
        y = x.op(
            "ExpectShape",
            shape=[-1 if size is None else size for size in sizes],
            dtype=DATA_TYPES[x.dtype],
            no_test_mode=self._no_test_mode,
            names=[names.get(axis) or "batch" * (not axis) for axis in range(value.ndim)],
            **({"smallest": smallest, "largest": largest} if is_bounded else {}),
        )
        # int32 passes for int64.
        y.dtype = torch.int32 if x.dtype == torch.int64 else x.dtype
        y = y.to(x.dtype)
        y.shape = sizes
        return y

    def _output(self, name: str, y: Ref) -> Ref:
        result = Ref(self._assembly, name)
        if self._conditions:
            messages = list(self._conditions.values())
            self._assembly.write("ExpectTrue", [y, *self._conditions], [result], messages=messages)
        else:
            self._assembly.write("Copy", [y], [result])
        return result

    def _update(self, changes: dict[Ref, Ref]) -> None:
        """Buffers get their next values last, and counters then need only one operator."""
        for buffer, y in changes.items():
            step = y.maker
            if (
                step
                and step.type == "Add"
                and step.inputs[0] is buffer
                and step.inputs[1] not in changes
            ):
                self._assembly.write("Add", list(filter(None, step.inputs)), [buffer])
            elif y is not buffer:
                self._assembly.write("Copy", [y], [buffer])

    def _read(self, arguments: Any) -> Any:
        return torch.fx.map_arg(arguments, self._values.get)

    def _node(self, node: Node) -> Any:
        assembly, value, target = self._assembly, node.meta.get("val"), node.target
        stack = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        path = stack[-1].removeprefix(PREFIX[:-1]).lstrip(".") if stack else ""
        assembly.scope = path or node.name
        assembly.origin = _own_line(node.stack_trace or "") or self._line
        args, kwargs = self._read(node.args), self._read(node.kwargs)
        if target is operator.getitem:
            return self._described(args[0][args[1]], value)
        function: Any = getattr(target, "overloadpacket", target)
        name = function.__name__
        if schema := getattr(target, "_schema", None):
            others = schema.arguments[len(args) :]
            args = [*args, *(kwargs.get(each.name, each.default_value) for each in others)]
        else:
            name = _ON_SIZES.get(name, name)
        if name == "_assert_scalar" and isinstance(args[0], Ref):
            self._conditions[args[0]] = args[1]
        if name in ("_assert_scalar", *_HINTS):
            return None
        call = Call(assembly, name, value)
        wanted: list[Any] = [user.args[1] for user in node.users if user.target is operator.getitem]
        try:
            results = FUNCTIONS[name](call, *args) if name in FUNCTIONS else NotImplemented
            if results is NotImplemented or any(results[at] is None for at in wanted):
                results = by_torch(call, target, args, max(wanted, default=0) + 1)
        except Unsupported as reason:
            count = len(value) if isinstance(value, list | tuple) else 1
            results = [assembly.variable(name) for _ in range(count)]
            inputs = [x for x in map(self._values.get, node.all_input_nodes) if isinstance(x, Ref)]
            assembly.write(f"torch.{name} {reason}".strip(), inputs, results)
        if isinstance(value, list | tuple):
            return results
        y = self._described(results[0] if isinstance(results, list) else results, value)
        if y.maker and y.name.startswith(f"{assembly.scope}/"):
            y.name = f"{path}/{node.name}" if path else node.name
        return y

    def _described(self, y: Ref, value: Any) -> Ref:
        if y.held is None:
            y.dtype, y.shape = type_of(value), _static(value) if isinstance(value, Tensor) else ()
        return y


def _static(value: Tensor) -> tuple[int | None, ...]:
    return tuple(
        size if isinstance(size, int) else size.node.maybe_as_int() for size in value.shape
    )
