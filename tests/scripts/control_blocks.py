"""Branches and loops written with `NetBuilder`, run as a plan in a workspace of their own."""

import json

import numpy as np

from caffe2.python import core, workspace
from caffe2.python.net_builder import NetBuilder, ops


def number(value, name=None):
    return ops.Const(value, blob_out=name, dtype=np.int64)


def add(blob, amount):
    ops.Add([blob, number(amount)], [blob])


with NetBuilder() as builder:
    for name, value in (("positive", 5), ("negative", -5)):
        number(value, name)
        with ops.IfNet(ops.GT([name, number(0)])):
            number(100, "local")
            ops.Add([name, "local"], name)
        with ops.Else():
            add(name, -10)

    i, total = number(0, "i"), number(0, "total")
    with ops.WhileNet():
        with ops.Condition():
            add(i, 1)
            ops.LE([i, number(7)])
        with ops.IfNet(ops.GT([i, number(2)])):
            ops.Add([total, i], [total])

    branches, passes = number(0, "branches"), number(0, "passes")
    with ops.loop(6) as loop:
        with ops.If(ops.GT([loop.iter(), number(2)])) as branch:
            add(branches, 1)
        with branch.Elif(ops.GT([loop.iter(), number(1)])) as branch:
            add(branches, 10)
        with branch.Else():
            add(branches, 100)
        with ops.loop(loop.iter()):
            add(passes, 1)
    with ops.loop():
        add(passes, 100)
        ops.stop_if(ops.GE([passes, number(300)]))
        add(branches, 1000)

    for name, leaves in (("left", True), ("stayed", False)):
        with ops.stop_guard() as guard:
            ops.stop_if(ops.Const(leaves))
            add(total, 1000)
        ops.Cast(guard.has_stopped(), name, to=core.DataType.INT32)
    ops.stop()
    add(total, 1000000)

plan = core.Plan("blocks")
plan.AddStep(core.to_execution_step(builder))
ws = workspace.C.Workspace()
ws.run(plan)
names = ["positive", "negative", "i", "total", "branches", "passes", "left", "stayed"]
result = {name: int(ws.blobs[name].fetch()) for name in names}
print(json.dumps(dict(result, local=int("local" in ws.blobs))))
