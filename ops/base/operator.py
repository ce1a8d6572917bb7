"""What an operator is, and the registry of them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import torch

from brew.errors import OperatorError
from brew.ops.base.arguments import (
    REQUIRED,
    Declared,
    MissingArgument,
    declared_arguments,
    read_argument,
)
from brew.ops.base.left_out import missing_hint
from brew.ops.base.signature import Signature
from brew.ops.base.spec import Spec, widened
from brew.ops.devices.replay import needs_host
from brew.proto.arguments import argument_value, set_arguments
from brew.proto.caffe2_pb2 import NetDef, OperatorDef

if TYPE_CHECKING:
    from brew.ops.base.backward import Backward

Kernel = Callable[..., Any]
Blobs = dict[str, Any]

CPU = torch.device("cpu")
# The argument that differentiation gives an operator which is to leave an autograd tape.
TAPED_INPUTS = "taped_inputs"


class Host(Protocol):
    """What the executor does for operators, so that they need not import it."""

    def random_key(self, seed: int | None) -> int:
        """64 fresh random bits, from the stream of `seed` or else the process's."""

    def runner(
        self, net: NetDef, device: torch.device, *, in_workspace: bool = False
    ) -> Callable[[Blobs], None]:
        """A function that runs a nested net on a dictionary of blobs, or on the workspace's."""


class Operator:
    """An operator's arguments, shape rule, kernels and gradient, all in one class.

    Annotated class attributes are the arguments, with their defaults. `infer`, `run` and a
    tuned kernel take one parameter per input slot (None for one left out) and return one
    result or a tuple, in the order of the outputs.
    """

    signature: ClassVar[Signature]
    arguments: ClassVar[dict[str, Declared]] = {}
    # False: differentiating through the operator is an error.
    differentiable: ClassVar[bool] = True
    # Its results follow from its inputs, arguments and `random_key`, and it has no other effect.
    # So `run` may be repeated for a gradient, or replaced by its result or by a CUDA graph.
    pure: ClassVar[bool] = True
    # `run` returns a view of its first input, which a plan may avoid copying.
    returns_view: ClassVar[bool] = False
    # `run` takes tensors as they are stored, where otherwise half types are widened first.
    keeps_storage: ClassVar[bool] = False
    # In a net with half storage, its first output is stored so even if its inputs are not.
    narrows = False
    # In such a net its first output is float32, since small probabilities would become 0.
    widens = False
    # Inputs of float64 may stand beside narrower ones.
    mixes_precision: ClassVar[bool] = False
    # Where the operator runs whatever its device option says.
    fixed_device: ClassVar[torch.device | None] = None
    # It acts on the world (a file, a queue, the screen), or its outputs' shapes come from there.
    # It always runs, in its turn; one plan ends before it, and the next begins after it.
    stands_alone: ClassVar[bool] = False
    # No other thread's atomic operator comes between its reading and its writing of the workspace.
    atomic: ClassVar[bool] = False
    # The shapes of its inputs and outputs, except those in `fixed_slots`, change on every run. It
    # gets no plan, and nor does any operator that works on those values.
    ragged: ClassVar[bool] = False
    fixed_slots: ClassVar[tuple[str, ...]] = ()
    # It runs Python or opens files, so `brew.load` refuses it in a net that is not trusted.
    needs_trust: ClassVar[bool] = False
    # Accepted for the sake of existing nets, and without effect.
    ignored_arguments: ClassVar[tuple[str, ...]] = ()
    # It checks the arguments that it does not declare itself.
    takes_any_argument: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.arguments = declared_arguments(cls)

    def __init__(self, definition: OperatorDef) -> None:
        self.definition = definition
        self.input_names, self.input_slots = self.signature.inputs.given(definition.input)
        self.output_count = len(self.signature.outputs.of_each(len(definition.output)))
        # The executor sets the next three.
        self.host: Host
        self.device = CPU
        # A kernel may return None for an output that is not wanted.
        self.wanted = [True] * self.output_count
        # Why no kernel could be generated from `run`, if a plan has tried.
        self.untraced: str | None = None
        # The type that `narrows` or `widens` asks for; and a GPU's way with `safe_indices`.
        self.storage: torch.dtype | None = None
        self.confine_indices: Callable[[torch.Tensor, int, int, str], torch.Tensor] | None = None
        given = {argument.name: argument for argument in definition.arg}
        for name, declared in self.arguments.items():
            if name in given:
                setattr(self, name, read_argument(name, argument_value(given[name]), declared.type))
            elif declared.default is REQUIRED:
                raise MissingArgument(f"it needs the argument {name}.")
        self.setup()

    def __copy__(self) -> Self:
        """Every plan copies every operator, and the general way takes five times as long."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def setup(self) -> None:
        """Check the arguments against each other."""

    def infer(self, *inputs: Any, **_: Any) -> Any:
        """The shape rule: check the inputs' `Spec`s and return those of the outputs.

        It raises `ShapeUnknown`, after its checks, if only `run` can tell.
        """
        return inputs[0].like()

    def run(self, *inputs: Any, **_: Any) -> Any:
        """The plain kernel: torch code for any device, which leaves its inputs unchanged."""
        raise NotImplementedError

    def updates_in_place(self, inputs: Sequence[Any]) -> bool:
        """An `atomic` operator may do its work on the workspace's own blobs, and then says so."""
        return False

    def gradient(self, backward: "Backward") -> None:
        """Emit the operators that compute the inputs' gradients.

        By default that is the operator `<Type>Gradient`, wired up by its slot names, or else
        the derivative that torch finds for `run`.
        """
        name = self.definition.type + "Gradient"
        if name in _REGISTRY:
            backward.emit_by_slot_names(name)
        else:
            backward.emit_automatic()

    def switch_to_test_mode(self) -> None:
        """Edit `self.definition` into the form that an exported net uses."""
        if "is_test" in self.arguments:
            set_arguments(self.definition, is_test=1)

    @property
    def draws_random(self) -> bool:
        """A plan never drops such an operator, so that `keep` does not shift later draws."""
        return False

    def check_argument(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise OperatorError(
                f"argument {name} is {getattr(self, name)}, but expected {expected}."
            )

    def check_indices(self, slot: str, indices: torch.Tensor, limit: int, lowest: int = 0) -> None:
        """Refuse indices outside `[lowest, limit)`, before they are used to reach memory."""
        # An exported torch program has no values to look at, and torch's kernels check their own.
        if indices.is_meta or torch.compiler.is_exporting() or not indices.numel():
            return
        smallest, largest = map(int, indices.aminmax())
        if smallest < lowest or largest >= limit:
            flat = indices.flatten()
            position = int(((flat < lowest) | (flat >= limit)).nonzero()[0])
            raise self.bad_index(slot, limit, position, int(flat[position]), lowest)

    def label_of(self, slot: str) -> str:
        """How messages name an input."""
        at = next(at for each, at in self.input_slots if each.name == slot and at is not None)
        return f"input {slot} {self.input_names[at]!r}"

    def bad_index(
        self, slot: str, limit: int, position: int, value: int, lowest: int = 0
    ) -> OperatorError:
        return OperatorError(
            f"{self.label_of(slot)} holds {value} at position {position}, "
            f"but expected values from {lowest} to {limit - 1}."
        )

    def safe_indices(
        self, slot: str, indices: torch.Tensor, limit: int, lowest: int = 0
    ) -> torch.Tensor:
        """`check_indices` that does not wait for a GPU. Use the indices that it returns."""
        if self.confine_indices is None or not (indices.numel() and limit):
            self.check_indices(slot, indices, limit, lowest)
            return indices
        return self.confine_indices(indices, lowest, limit, slot)

    def setting_positions(self) -> list[int]:
        """The inputs that `run` reads as Python's numbers."""
        return [at for slot, at in self.input_slots if slot.is_setting and at is not None]

    def wants(self, output: int) -> bool:
        return output < self.output_count and self.wanted[output]

    def spread(self, inputs: Sequence[Any]) -> list[Any]:
        """One item per kernel parameter, from one item per input."""
        return [None if at is None else inputs[at] for _, at in self.input_slots]

    def output_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Check the inputs against the signature and the shape rule."""
        labelled: list[Spec | None] = []
        floats = []
        for slot, at in self.input_slots:
            if at is None:
                labelled.append(None)
                continue
            spec = inputs[at].called(f"input {slot.name} {self.input_names[at]!r}")
            slot.check(spec)
            labelled.append(spec)
            if slot.kind in ("float", "number") and spec.dtype.is_floating_point:
                floats.append(spec)
        if not self.mixes_precision:
            _check_one_precision(floats)
        outputs = as_list(self.infer(*labelled))[: self.output_count]
        if self.storage and widened(outputs[0].dtype) == torch.float32:
            outputs[0] = outputs[0].like(dtype=self.storage)
        return [spec.within_limit() for spec in outputs]

    def random_key(self) -> int:
        needs_host(f"{self.definition.type} draws its random numbers on the host")
        option = self.definition.device_option
        return self.host.random_key(option.random_seed if option.HasField("random_seed") else None)


class GradientOperator(Operator):
    """Base of the `...Gradient` operators."""

    differentiable = False
    # A loss is seeded in float32, whatever its own type.
    mixes_precision = True


class ConstantOperator(Operator):
    """Base of operators whose outputs do not vary with their inputs' values."""

    def gradient(self, backward: "Backward") -> None:
        pass


class HostOperator(ConstantOperator):
    """Base of operators on what lives on the host and outside any plan, such as a counter."""

    stands_alone = True
    fixed_device = CPU


class Creating(ConstantOperator):
    """Base of operators with no inputs, whose result is so cheap that the shape rule makes one."""

    def infer(self) -> Spec:
        return Spec.of(self.run())


class WorkspaceOperator(Operator):
    """Base of operators that reach the workspace by name, beyond their inputs and outputs."""

    stands_alone = True

    def run_in(self, blobs: Blobs) -> None:
        """Takes the place of `infer` and `run`. No two blobs that it leaves may share memory."""
        raise NotImplementedError

    def reads(self) -> Sequence[str]:
        """The blobs that it may need from before it."""
        return self.definition.input

    def writes(self) -> Sequence[str]:
        """The blobs that it is known to write, if it writes any."""
        return self.definition.output


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _check_one_precision(floats: Sequence[Spec]) -> None:
    double = next((spec for spec in floats if spec.dtype == torch.float64), None)
    other = next((spec for spec in floats if spec.dtype != torch.float64), None)
    if double and other:
        double.fail(
            f"float32 to go with {other.label}, which is {other}",
            "numpy makes float64 by default: feed .astype(np.float32).",
        )


_REGISTRY: dict[str, type[Operator]] = {}

OperatorClass = TypeVar("OperatorClass", bound=type[Operator])


def register(signature: str, *names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Class decorator that makes an `Operator` available under its name, or under `names`."""

    def decorate(cls: OperatorClass) -> OperatorClass:
        cls.signature = Signature.parse(signature)
        for name in names or [cls.__name__]:
            # The same class may come again, when a notebook cell is run twice.
            if name in _REGISTRY and _REGISTRY[name].__module__ != cls.__module__:
                raise ValueError(f"There is already an operator called {name!r}.")
            _REGISTRY[name] = cls
        return cls

    return decorate


def registered_operators() -> list[str]:
    """The names of all operators, in order."""
    return sorted(_REGISTRY)


def is_registered(name: str) -> bool:
    return name in _REGISTRY


def operator_class(name: str) -> type[Operator]:
    if name not in _REGISTRY:
        raise OperatorError(f"there is no operator {name!r}.{missing_hint(name, _REGISTRY)}")
    return _REGISTRY[name]


def instantiate(definition: OperatorDef) -> Operator:
    cls = operator_class(definition.type)
    if any(argument.name == TAPED_INPUTS for argument in definition.arg):
        from brew.ops.base.automatic import Taping  # It is an `Operator` itself.

        cls = Taping
    return cls(definition)
