"""Opening a model only to look at it, which needs neither all its operators nor its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from brew.graph.frozen import Frozen, computed_blobs
from brew.graph.rewrite import all_registered, unread_outputs
from brew.io.loading import ModelFiles, check_model, is_onnx, read_model
from brew.io.predictor_file import META_BLOB
from brew.io.weights import holds_weights, store_at
from brew.ops.base.nesting import net_access
from brew.ops.base.operator import CPU, is_registered
from brew.ops.base.spec import Spec
from brew.ops.data.blob_records import read_blobs
from brew.plan.blobs import to_blob
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import read_net
from brew.proto.nets import all_nets, read_from_outside
from brew.proto.reader import DBReader
from brew.runtime.serving.interface import inputs_of, label_blobs
from brew.runtime.serving.trust import admit
from brew.runtime.store import Workspace


class Outline(NamedTuple):
    files: ModelFiles
    # A weight that is not there is None.
    model: Frozen
    # The shapes with which the init net fills inputs, unless it is with one number for any shape.
    placeholders: dict[str, tuple[int, ...]]
    # The operators of the init net that do not exist.
    unsupported: list[str]


def is_lone_net(paths: Sequence[Path]) -> bool:
    return (
        len(paths) == 1
        and paths[0].is_file()
        and not (is_onnx(paths[0]) or holds_weights(paths[0]))
    )


def is_predictor_file(path: Path) -> bool:
    store = store_at(path)
    return store is not None and bool(read_blobs(store, META_BLOB.__eq__))


def read_lone_net(path: Path, trusted: bool) -> NetDef:
    net = read_net(path)
    admit(NetDef(), {str(path): net}, trusted=trusted)
    return net


def read_outline(paths: Sequence[Path], inputs: Sequence[str], trusted: bool) -> Outline:
    """`paths` are those that `brew.load` takes, or one net. `inputs` are known to be inputs."""
    if is_lone_net(paths):
        files = ModelFiles(NetDef(), read_lone_net(paths[0], trusted), {})
    else:
        files = read_model(paths, trusted)
        check_model(files, inputs, trusted)
    net, workspace = files.predict, Workspace()
    for name, value in files.blobs.items():
        workspace.blobs[name] = value if isinstance(value, DBReader) else to_blob(name, value, CPU)
    init, unmade = _runnable(files.init)
    workspace.run_once(init, CPU)

    read = _blobs_read(net)
    if is_lone_net(paths):
        data = {op.input[0] for op in net.op if op.input} | label_blobs(net)
        guessed = [name for name in read if name in data]
    else:
        made = [name for name in read if name not in unmade]
        guessed = files.inputs or inputs_of(net, init, made, workspace.blobs).names
    passed_in = list(dict.fromkeys([*guessed, *(name for name in inputs if name in read)]))
    weights: dict[str, Any] = {n: workspace.blobs.get(n) for n in read if n not in passed_in}
    known = {name: blob for name, blob in weights.items() if blob is not None}
    outputs = files.outputs or list(net.external_output) or unread_outputs(net)
    filled = {name: Spec.of(workspace.blobs[name]) for name in passed_in if name in workspace.blobs}
    types = (op.type for each in all_nets(files.init) for op in each.op)
    return Outline(
        files,
        Frozen(net, passed_in, outputs, weights, computed_blobs(files.init, net, known)),
        {name: spec.shape for name, spec in filled.items() if spec.size > 1},
        [name for name in dict.fromkeys(types) if not is_registered(name)],
    )


def _runnable(init: NetDef) -> tuple[NetDef, set[str]]:
    """The net without the operators that cannot run, and the blobs that those would make."""
    if all(is_registered(op.type) for op in init.op):
        return init, set()
    runnable, unmade = NetDef(name=init.name), set[str]()
    for op in init.op:
        if is_registered(op.type) and unmade.isdisjoint(op.input):
            runnable.op.append(op)
        else:
            unmade.update(op.output)
    return runnable, unmade


def _blobs_read(net: NetDef) -> list[str]:
    """In the order of `external_input`, as far as that lists them."""
    read = net_access(net).reads if all_registered(*net.op) else read_from_outside(net)
    return [name for name in dict.fromkeys([*net.external_input, *read]) if name in read]
