"""Plans built with the methods of `ExecutionStep` and `Plan`, and how often their nets ran."""

import json

import numpy as np

from caffe2.python import core, workspace


def counting(name):
    """A net that counts its runs, and asks to stop from the third on."""
    workspace.FeedBlob(name, np.int64([0]))
    workspace.FeedBlob(f"{name}_stop", np.array([False]))
    net = core.Net(f"counting_{name}")
    net.GE([net.Iter(name, name), net.Const(np.int64([3]))], f"{name}_stop")
    return net


def runs(step, *names):
    workspace.RunPlan(core.Plan(step))
    return [workspace.FetchBlob(name).item() for name in names]


def step_of(name, num_iter=None):
    return core.ExecutionStep(name, [counting(name)], num_iter)


result = {}
inner, outer = core.ExecutionStep("inner"), core.ExecutionStep("outer")
inner.AddNet(counting("first")).AddNet(counting("second")).SetIter(2)
outer.AddSubstep(inner).SetIter(3)
result["inner holds"] = [int(inner.HasNets()), int(inner.HasSubsteps())]
result["outer holds"] = [int(outer.HasNets()), int(outer.HasSubsteps())]
result["names"] = [*map(str, outer.Substeps()), inner.get_net("counting_second").Name()]
result["nested"] = runs(outer, "first", "second")

for name, once in (("until", False), ("once", True)):
    step = step_of(name)
    step.SetShouldStopBlob(core.BlobReference(f"{name}_stop"))
    step.SetOnlyOnce(once)
    result[name] = runs(step, name)

step = core.ExecutionStep("both").AddSubstep(step_of("left", 2)).AddSubstep(step_of("right", 4))
step.SetConcurrentSubsteps(True)
result["concurrent"] = [int(step.Proto().concurrent_substeps), *runs(step, "left", "right")]

start, net, end = core.Net("start"), core.Net("count"), core.Net("end")
counter = start.CreateCounter([], "counter", init_count=0)
net.CountUp(counter, "before")
end.RetrieveCount(counter, "total")
of_nets = core.ExecutionStep("of nets", [net], 2)
of_steps = core.ExecutionStep("of steps").AddSubstep(core.ExecutionStep("twice", [net], 2))
for step in (of_nets, of_steps):
    step.SetNumConcurrentInstances(3)
    step.SetCreateWorkspace(True)
    result[f"instances {step}"] = runs(core.execution_step("all", [start, step, end]), "total")
result["private"] = int(workspace.HasBlob("before"))

# An hour does not pass, so each runs only as the step ends.
hourly = step_of("hourly")
hourly.RunEveryMillis(3_600_000)
step = core.ExecutionStep("watched").AddSubstep(hourly).AddSubstep(step_of("work", 2))
step.SetReportNet(counting("report"), 3600)
result["periodic"] = runs(step, "work", "hourly", "report")

plan, extra = core.Plan("plan"), counting("extra")
plan.AddNets([extra, extra])
plan.AddStep(step_of("last"))
result["plan"] = [*map(str, plan.Steps()), *(net.Name() for net in plan.Nets())]
print(json.dumps(result))
