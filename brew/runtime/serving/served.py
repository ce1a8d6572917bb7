"""What a predictor runs of the two nets that it is given."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from brew.autodiff.naming import Forward, Step
from brew.errors import BrewError
from brew.graph.cutting import Cut, fed_values, flow_of, in_test_mode, last_values
from brew.graph.rewrite import all_registered
from brew.graph.slots import parameter_blobs
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import is_registered, operator_class
from brew.ops.math.alias import Aliases
from brew.proto.caffe2_pb2 import NetDef, OperatorDef
from brew.proto.nets import forward_part
from brew.runtime.serving.interface import label_blobs
from brew.runtime.serving.training_part import TrainingPart
from brew.runtime.serving.trust import is_risky


class Served(NamedTuple):
    init: NetDef
    # Its `external_output` are the outputs, and its `external_input` are as they were declared.
    net: NetDef
    # None if they are to be worked out from what the init net makes.
    inputs: list[str] | None
    # Blobs that hold data: a stored value is only a placeholder, or what training left behind.
    data: set[str]
    # What the outputs would be computed from, were the net not cut at an inner blob.
    read_uncut: list[str]
    # Parameters that the whole net trains.
    trained: set[str]
    # All the blobs of the whole net.
    names: set[str]


def served(
    init: NetDef,
    net: NetDef,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    *,
    listed: Sequence[str] = (),
    provided: Collection[str] = (),
    shared: Collection[str] = (),
) -> Served:
    """Cut a pair of nets, leaving out all that trains. Nothing is run.

    Args:
        init: The init net.
        net: The predict net.
        inputs: The user's choice, if any.
        outputs: The user's choice, if any.
        listed: The inputs that a predictor file lists.
        provided: The blobs that are there before the init net runs.
        shared: Those of them that others see, so that writing one is worth doing in itself.
    """
    forward = flow_of(net)
    net, aliases = forward.net, Aliases()
    for op in init.op:
        if len(op.input) == len(op.output) == 1:
            aliases.note(op)
    fed = [name for name in (*(inputs or ()), *listed) if name in forward.latest]
    stored = {*provided, *(name for op in init.op for name in op.output)}
    loads_more = any(map(_makes_unlisted_blobs, init.op))
    parameters = parameter_blobs(forward_part(net))
    unstored = set() if loads_more else forward.inputs.keys() - stored - parameters
    training = TrainingPart(forward, {*fed, *unstored})
    is_inner = any(name not in forward.inputs for name in fed)

    results = list(outputs or training.default_outputs())
    cut = _cut(forward, training, fed, results)
    if not (outputs or is_inner or training.updates):
        spare = (stored - label_blobs(net) - set(fed)) if net.external_output else None
        _keep_effects(cut, spare, shared)
    _keep_state(cut, training, aliases)
    if updates := sorted(cut.positions & training.updates):
        raise BrewError(
            f"The outputs {results} depend on {net.op[updates[0]].type}, which updates the model. "
            "A predictor never does that: choose other outputs, or train with workspace.RunNet."
        )
    part = _with_operators(net, cut.operators(), results)
    if training.steps and training.steps.isdisjoint(cut.positions):
        part = _for_testing(part, fed, aliases)

    read = net_access(part).reads
    if outputs or len(part.op) < len(net.op):
        init = _without_needless_risks(init, {*read, *results})
    uncut = _cut(forward, training, [], results).outside_reads() if is_inner else []
    data = {*listed, *(label_blobs(net, indices=False) if training.updates else ())}
    if inputs is None and listed:
        inputs = [name for name in listed if name in read or name in results]
    chosen = None if inputs is None else list(inputs)
    return Served(init, part, chosen, data, uncut, training.trained, forward.names)


def _cut(forward: Forward, training: TrainingPart, fed: list[str], outputs: list[str]) -> Cut:
    results = last_values(forward, outputs, "output")
    cut = Cut(forward, fed_values(forward, fed, results), unchanged=training.updated_values)
    cut.need(results)
    return cut


def _for_testing(part: NetDef, fed: list[str], aliases: Aliases) -> NetDef:
    """Cut once more, since a batch norm in test mode reads and writes less."""
    forward = Forward(in_test_mode(part), 0)
    nothing, outputs = TrainingPart(forward, fed), list(part.external_output)
    # An output may also be an input or a weight, which no operator is left to name.
    made = [name for name in outputs if any(name in op.output for op in part.op)]
    cut = _cut(forward, nothing, [], made)
    _keep_state(cut, nothing, aliases)
    return _with_operators(part, cut.operators(), outputs)


def _with_operators(net: NetDef, operators: list[OperatorDef], outputs: Sequence[str]) -> NetDef:
    return NetDef(
        name=net.name,
        op=operators,
        device_option=net.device_option if net.HasField("device_option") else None,
        arg=net.arg,
        external_input=net.external_input,
        external_output=outputs,
    )


def _keep_effects(cut: Cut, spare: set[str] | None, shared: Collection[str]) -> None:
    """Keep what a net does besides computing its outputs, such as a check or a `Print`.

    That is all of a net that declares no outputs, for which `spare` is None. Otherwise it is what
    can run with no more than the blobs in `spare`.
    """
    forward = cut.forward
    there = cut.needed | cut.given | {v for n, v in forward.inputs.items() if n in (spare or ())}
    for step in forward.steps:
        op = forward.net.op[step.position]
        if spare is None:
            cut.keep(step)
        elif is_registered(op.type) and there.issuperset(step.inputs):
            there.update(step.outputs)
            is_seen = any(value.name in shared for value in step.outputs)
            if is_seen or not op.output or op.type == "Python":
                cut.keep(step)


def _keep_state(cut: Cut, training: TrainingPart, aliases: Aliases) -> None:
    """Keep what changes, for the next call, a blob that the chosen operators begin with."""
    forward, size = cut.forward, -1
    others = [step for step in forward.steps if step.position not in training.steps]
    last_writes = {
        value.name: value
        for step in others
        if step.position not in training.updates
        for value in step.outputs
    }
    handles = list(_handles(forward, others))
    while size < (size := len(cut.positions)):
        part = NetDef(op=cut.operators())
        # An input is fed anew, and a layer's weights are no state.
        state = set(net_access(part).reads) - parameter_blobs(part)
        state.difference_update(value.name for value in cut.given)
        state.update(other for name in list(state) for other in aliases.others(name))
        cut.need(last_writes[name] for name in state if name in last_writes)
        used = {name for name, step in handles if step.position in cut.positions}
        for name, step in handles:
            if name in used:
                cut.keep(step)


def _handles(forward: Forward, steps: Sequence[Step]) -> Iterator[tuple[str, Step]]:
    """Operators change a counter or a queue without listing it as an output."""
    for step in steps:
        op = forward.net.op[step.position]
        if is_registered(op.type) and op.input:
            slots = operator_class(op.type).signature.inputs.slots
            if slots and slots[0].name in ("counter", "queue"):
                yield op.input[0], step


def _makes_unlisted_blobs(op: OperatorDef) -> bool:
    return op.type == "Load" and any(each.name == "load_all" and each.i for each in op.arg)


def _without_needless_risks(init: NetDef, read: Collection[str]) -> NetDef:
    """Without unknown operators and those that need trust, if only what was cut away needs them.

    All else stays, so that seeded fills draw what they would in the whole net.
    """
    doubtful = {
        position
        for position, op in enumerate(init.op)
        if op.output and not _makes_unlisted_blobs(op) and (not all_registered(op) or is_risky(op))
    }
    if not doubtful:
        return init
    forward = Forward(init, 0)
    cut = Cut(forward, whole_operators=True)
    cut.need(forward.latest[name] for name in read if name in forward.latest)
    handles = list(_handles(forward, forward.steps))
    for step in forward.steps:
        if _makes_unlisted_blobs(init.op[step.position]):
            cut.keep(step)
    for name, step in handles:
        if name in read:
            cut.keep(step)
    dropped: set[int] = set()
    for step in forward.steps:
        follows = any(forward.producers.get(value) in dropped for value in step.inputs)
        if follows or (step.position in doubtful and step.position not in cut.positions):
            dropped.add(step.position)
    if not dropped:
        return init
    return _with_operators(init, [op for at, op in enumerate(init.op) if at not in dropped], [])
