"""Helpers emit the operators, names and parameter lists that Caffe2's do."""

import json
from contextlib import ExitStack

import pytest
from google.protobuf import text_format

import brew
from brew import core, initializers
from brew.proto import caffe2_pb2
from tests.support.common import REFERENCE

ENTRIES = json.loads((REFERENCE / "brew_calls.json").read_text())


def comparable(net):
    copy = caffe2_pb2.NetDef(op=net.op, external_input=net.external_input)
    for op in copy.op:
        op.arg.sort(key=lambda argument: argument.name)
    return copy


def names(result):
    if isinstance(result, tuple | list):
        return [names(each) for each in result]
    return None if result is None else str(result)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["name"])
def test_helper(entry):
    model, expected = brew.ModelHelper(**entry["model"]), entry["expected"]
    model.net.Proto().name = entry["model"]["name"]
    returns = []
    with ExitStack() as scopes:
        for name in entry["name_scope"]:
            scopes.enter_context(core.NameScope(name))
        if entry["device"]:
            scopes.enter_context(core.DeviceScope(core.DeviceOption(*entry["device"])))
        for scope in entry["arg_scope"]:
            helpers = [getattr(brew, name) for name in scope["helpers"]]
            scopes.enter_context(brew.arg_scope(helpers, **scope["kwargs"]))
        for call in entry["calls"]:
            kwargs = {
                key: getattr(initializers, value) if key.endswith("Initializer") else value
                for key, value in call["kwargs"].items()
            }
            returns.append(getattr(brew, call["helper"])(model, *call["args"], **kwargs))
    assert names(returns) == expected["returns"]
    for role in ("net", "param_init_net"):
        recorded = text_format.Parse(expected[role], caffe2_pb2.NetDef())
        assert comparable(getattr(model, role).Proto()) == comparable(recorded)
    for role in ("params", "computed_params", "weights", "biases"):
        assert names(getattr(model, role)) == expected[role]
    tags = {str(p): sorted(model.get_param_info(p).tags) for p in model.GetAllParams()}
    assert tags == expected["tags"]
