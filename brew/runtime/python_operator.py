"""The `Python` operator. It is not with the others because its function is handed a workspace."""

from brew.errors import BrewError, OperatorError
from brew.graph.callbacks import Callbacks, Function, callbacks_of
from brew.ops.base.backward import Backward
from brew.ops.base.operator import Blobs, WorkspaceOperator, register
from brew.ops.base.reading import read_blob
from brew.ops.base.relayed import Relayed
from brew.runtime.handles import TensorCPU, handle_of
from brew.runtime.store import Workspace


class _Calling(WorkspaceOperator):
    needs_trust = True
    # Scripts note things there for their own tools.
    takes_any_argument = True

    token: str = ""
    grad_output_indices: tuple[int, ...] = ()
    grad_input_indices: tuple[int, ...] = ()

    def function(self, callbacks: Callbacks) -> Function:
        raise NotImplementedError

    def run_in(self, blobs: Blobs) -> None:
        callbacks, workspace = callbacks_of(self.token), Workspace(blobs)
        reads, writes = self.definition.input, self.definition.output
        for name in reads:
            read_blob(blobs, name)
        # By name, so that an input which is also an output is one tensor.
        tensors = {name: TensorCPU(workspace, name, self.device) for name in (*reads, *writes)}
        function = self.function(callbacks)
        try:
            function(
                [tensors[name] for name in reads],
                [tensors[name] for name in writes],
                *([handle_of(workspace)] if callbacks.pass_workspace else []),
            )
        except BrewError:
            raise
        except Exception as error:
            raise Relayed.of(error, f"{type(error).__name__}: {error}") from error
        for name in writes:
            tensors[name]._store()


@register("inputs:any?* -> outputs:any?*")
class Python(_Calling):
    """Calls a function of the user's on numpy arrays. `Net.Python` adds one."""

    def function(self, callbacks: Callbacks) -> Function:
        return callbacks.forward

    def gradient(self, backward: Backward) -> None:
        inputs, outputs = backward.inputs, backward.outputs
        sources = self.grad_input_indices or range(len(inputs))
        targets = self.grad_output_indices or range(len(outputs))
        if not sources or not any(map(backward.has_output_grad, targets)):
            return
        _backward(callbacks_of(self.token))
        backward.emit_with_arguments(
            "PythonGradient",
            [*inputs, *outputs, *map(backward.output_grad, targets)],
            [backward.input_grad(index) for index in sources],
        )

    def setup(self) -> None:
        for side, names in (("input", self.definition.input), ("output", self.definition.output)):
            within = all(0 <= index < len(names) for index in getattr(self, f"grad_{side}_indices"))
            self.check_argument(f"grad_{side}_indices", within, f"positions below {len(names)}")


@register("blobs:any* -> grads:any*")
class PythonGradient(_Calling):
    """Calls the `grad_f` of a `Python` operator."""

    differentiable = False

    def function(self, callbacks: Callbacks) -> Function:
        return _backward(callbacks)


def _backward(callbacks: Callbacks) -> Function:
    if callbacks.backward is None:
        raise OperatorError(
            "the loss depends on its output, but net.Python was given no grad_f. "
            "Put a StopGradient after it if that is meant."
        )
    return callbacks.backward
