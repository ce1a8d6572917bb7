"""Telling the operators that train a model from those that compute with it."""

from collections.abc import Collection

from brew.autodiff.naming import Forward
from brew.graph.rewrite import unread_outputs
from brew.ops.base.backward import Symbol
from brew.ops.base.operator import GradientOperator, is_registered, operator_class
from brew.ops.training.update import Update
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import is_forward

# What these write before the gradients is for the gradients' and the updates' use.
_PREPARING = frozenset({"Copy", "Iter", "AtomicIter", "LearningRate", "SaveState"})


class TrainingPart:
    """A net's gradients, and all that follows from them. The blobs `fed` are no parameters.

    Attributes:
        steps: The positions of the operators that compute or use a gradient.
        trained: The blobs that outlast a run, and that one of those operators writes.
        updates: The positions of all that writes such a blob, from the first gradient on.
        updated_values: What they write into those blobs.
    """

    def __init__(self, forward: Forward, fed: Collection[str]) -> None:
        self._forward = forward
        self.steps: set[int] = set()
        self.trained: set[str] = set()
        self._gradients: set[Symbol] = set()
        for step in forward.steps:
            if _trains(forward.net.op[step.position]) or self._gradients.intersection(step.inputs):
                self.steps.add(step.position)
                for value in step.outputs:
                    if value.name in forward.inputs and value.name not in fed:
                        self.trained.add(value.name)
                    else:
                        self._gradients.add(value)
        self._first = min(self.steps, default=len(forward.steps))
        later = (value for step in forward.steps[self._first :] for value in step.outputs)
        self.updated_values = {value for value in later if value.name in self.trained}
        self.updates = {forward.producers[value] for value in self.updated_values}

    def default_outputs(self) -> list[str]:
        """The declared outputs, or else what is computed and not used. No update is among them."""
        net, latest = self._forward.net, self._forward.latest
        declared = list(net.external_output)
        if not self.updates:
            return declared or unread_outputs(net)
        computed = [
            name
            for name in declared
            if name not in self.trained and latest.get(name) not in self._gradients
        ]
        if declared and computed == declared:
            return declared
        before = NetDef(op=[op for op in net.op[: self._first] if not self._prepares(op)])
        results = [name for name in computed if name not in self._forward.inputs]
        return list(dict.fromkeys([*unread_outputs(before), *results])) or unread_outputs(net)

    def _prepares(self, op: OperatorDef) -> bool:
        if op.type not in _PREPARING:
            return False
        readers = self._forward.net.op[: self._first]
        return op.type != "Copy" or not any(op.output[0] in each.input for each in readers)


def _trains(op: OperatorDef) -> bool:
    if not is_forward(op):
        return True
    # Forward nets use that one too.
    is_known = is_registered(op.type) and op.type != "ScatterWeightedSum"
    if is_known and issubclass(operator_class(op.type), GradientOperator | Update):
        return True
    # A recurrent network carries its backward net, and does not run it.
    held = (each.n for each in op.arg if each.HasField("n") and each.name != "backward_step_net")
    return any(_trains(inner) for net in held for inner in net.op)
