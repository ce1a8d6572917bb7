"""If, Loop and Scan, as Caffe2's `If` and `While`."""

from collections.abc import Callable, Sequence

import torch

from brew.importing.assembly import END, Ref, Unsupported
from brew.importing.nodes.table import Site, translates

# Translates a graph in an attribute: from its inputs to its outputs.
Graph = Callable[..., list[Ref]]


def _assign(targets: Sequence[Ref], values: Sequence[Ref]) -> None:
    """All at once, since a value may be another of the targets."""
    copies = [x.op("Copy") if x in targets else x for x in values]
    for target, x in zip(targets, copies, strict=True):
        target.assembly.write("Copy", [x], [target])


def _variables(values: Sequence[Ref]) -> list[Ref]:
    return [x.assembly.variable("carried", x.dtype) for x in values]


@translates("If")
def _branches(condition: Ref, *, then_branch: Graph, else_branch: Graph) -> list[Ref]:
    if condition.numbers:
        return then_branch() if condition.numbers[0] else else_branch()
    assembly = condition.assembly
    with assembly.nested() as then_net:
        first = then_branch()
        _assign(outputs := _variables(first), first)
    with assembly.nested() as else_net:
        _assign(outputs, second := else_branch())
    for y, a, b in zip(outputs, first, second, strict=True):
        y.shape = (None,) * a.rank if a.rank is not None and a.rank == b.rank else None
    reads = dict.fromkeys([condition, *then_net.reads(), *else_net.reads()])
    assembly.write("If", list(reads), outputs, then_net=then_net, else_net=else_net)
    return outputs


def _repeat(
    count: Ref | None, condition: Ref | None, first: Sequence[Ref], body: Graph
) -> list[Ref]:
    """The carried values, and then each further output of `body`, stacked."""
    given = count or condition
    if given is None:
        raise Unsupported("that has no end")
    assembly = given.assembly
    begin = [assembly.constant(0), condition or assembly.constant(True), *first]
    turn, wish, *carried = state = _variables(begin)
    goes_on = assembly.variable("goes_on", torch.bool)
    for variable, x in zip(state, begin, strict=True):
        variable.shape = None if x.rank is None else (None,) * x.rank

    def test() -> None:
        tests = [*([turn.op("LT", count)] if count else []), *([wish] if condition else [])]
        _assign([goes_on], [tests[0].op("And", tests[1]) if tests[1:] else tests[0]])

    with assembly.nested() as loop_net:
        new_wish, *results = body(*state)
        rows = results[len(carried) :]
        if any(len({x.rank, y.rank} - {None}) > 1 for x, y in zip(carried, results, strict=False)):
            raise Unsupported("that changes the rank of what it carries")
        for stack, row in zip(stacks := _variables(rows), rows, strict=True):
            assembly.write("Append", [stack, row.unsqueeze(0)], [stack])
            stack.shape = None if row.rank is None else (None,) * (row.rank + 1)
        _assign(state, [turn + 1, new_wish, *results[: len(carried)]])
        test()
    empty = (torch.zeros([0, *(n or 0 for n in x.shape or ())], dtype=x.dtype) for x in rows)
    _assign([*state, *stacks], [*begin, *map(assembly.constant, empty)])
    test()
    reads = dict.fromkeys([goes_on, *state, *loop_net.reads()])
    assembly.write("While", list(reads), [*state, *stacks, goes_on], loop_net=loop_net)
    return [*carried, *stacks]


@translates("Loop")
def _loop(
    count: Ref | None = None, condition: Ref | None = None, *first: Ref, body: Graph
) -> list[Ref]:
    # Without a condition, the body's is said to be ignored. Runtimes heed it all the same.
    return _repeat(count, condition or (count and count.assembly.constant(True)), first, body)


@translates("Scan")
def _scan(
    *inputs: Ref,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    site: Site,
) -> list[Ref]:
    if site.opset < 9:
        raise Unsupported("before opset 9")
    first, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * len(scanned)
    turned = scan_input_directions or [0] * len(scanned)

    def step(turn: Ref, wish: Ref, *state: Ref) -> list[Ref]:
        rows = []
        for x, axis, backwards in zip(scanned, axes, turned, strict=True):
            rows.append(
                x.op("Gather", turn * -1 - 1 if backwards else turn, axis=axis, dense_gradient=1)
            )
            rows[-1].shape = None if x.rank is None else (None,) * (x.rank - 1)
        return [wish, *body(*state, *rows)]

    results = _repeat(scanned[0].size(axes[0]), None, first, step)
    for at, backwards in enumerate(scan_output_directions, len(first)):
        if backwards:
            results[at], shape = results[at].cut(0, -1, -END, -1), results[at].shape
            results[at].shape = shape
    for at, axis in enumerate(scan_output_axes, len(first)):
        if axis:
            if (rank := results[at].rank) is None:
                raise Unsupported("that stacks along an axis of a tensor of unknown rank")
            order = list(range(1, rank))
            order.insert(axis % rank, 0)
            results[at] = results[at].op("Transpose", axes=order)
    return results
