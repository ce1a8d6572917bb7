"""What the tests of sparse operators share."""

import numpy as np
import torch

import brew
from brew import workspace
from tests.support.common import assert_matches, run

LIST = ["neighbors_index", "neighbors_kernel_index", "neighbors_importance", "neighbors_row_splits"]
BY_INPUT = ["inp_neighbors_importance_sum", "inp_neighbors_row_splits"]
LIST_OPERATORS = {
    "list_conv": ("SparseConv", ["filter", "feats", "inp_importance", *LIST]),
    "list_conv_transpose": (
        "SparseConvTranspose",
        ["filter", "out_importance", "feats", "inp_neighbors_index", *BY_INPUT, *LIST],
    ),
    "list_conv_transpose_backprop_filter": (
        "SparseConvTransposeBackpropFilter",
        ["filter", "out_importance", "feats", *BY_INPUT, *LIST, "out_grad"],
    ),
}
HELPERS = {
    "conv": brew.sparse_conv,
    "subm_conv": brew.submanifold_conv,
    "transposed_conv": brew.sparse_conv_transpose,
    "inverse_conv": brew.sparse_inverse_conv,
    "max_pool": brew.sparse_max_pool,
}
KEYWORDS = {
    "kernel_size": "kernel",
    "stride": "stride",
    "padding": "pad",
    "dilation": "dilation",
    "output_padding": "adj",
}


def random_coords(random, count, shape, items=2):
    """Distinct sites, in no order."""
    cells = items * int(np.prod(shape))
    keys = random.choice(cells, min(count, cells), replace=False)
    return np.stack(np.unravel_index(keys, (items, *shape)), 1).astype(np.int32)


def random_list(random, inputs, rows, links, taps, channels, dtype=np.float32):
    """Inputs for any of `LIST_OPERATORS`, with every importance, repeats and empty rows."""
    index = random.integers(inputs, size=links, dtype=np.int32)
    inner = np.sort(random.integers(links + 1, size=rows - 1))
    floats = {
        "filter": random.standard_normal((taps, *channels)),
        "feats": random.standard_normal((inputs, channels[0])),
        "out_grad": random.standard_normal((rows, channels[1])),
        "inp_importance": random.uniform(0.5, 2, inputs),
        "out_importance": random.uniform(0.5, 2, rows),
        "neighbors_importance": random.uniform(0.5, 2, links),
        "inp_neighbors_importance_sum": random.uniform(0.5, 2, inputs),
    }
    return {name: array.astype(dtype) for name, array in floats.items()} | {
        "neighbors_index": index,
        "neighbors_kernel_index": random.integers(taps, size=links).astype(
            np.uint8 if taps <= 256 else np.int32
        ),
        "neighbors_row_splits": np.array([0, *inner, links]),
        "inp_neighbors_index": np.empty(0, np.int32),
        "inp_neighbors_row_splits": np.cumsum([0, *np.bincount(index, minlength=inputs)]),
    }


def list_net(kind, **arguments):
    """A net of one operator and its gradient, and the blobs that hold their results."""
    op_type, inputs = LIST_OPERATORS[kind]
    net = brew.core.Net(kind)
    if kind.endswith("filter"):
        return net, {"filter_grad": getattr(net, op_type)(inputs, "filter_grad", **arguments)}
    y = getattr(net, op_type)(inputs, "out_feats", **arguments)
    grads = net.AddGradientOperators({y: "out_grad"})
    assert set(grads) == {"filter", "feats", "out_feats"}
    return net, {"out_feats": y, "filter_grad": grads["filter"], "feats_grad": grads["feats"]}


def run_list(kind, blobs, interpret=False, **arguments):
    net, results = list_net(kind, **arguments)
    run(net, {name: blobs[name] for name in map(str, net.external_inputs)}, interpret=interpret)
    return {name: workspace.FetchBlob(blob) for name, blob in results.items()}


def all_list_operators(links=40, weighted=True, channels=(20, 35)):
    """A differentiated net of every operator that reads a list, and its inputs."""
    blobs = random_list(np.random.default_rng(0), 70, 5, links, 3, channels)
    blobs["bias"] = blobs["out_grad"][0]
    blobs |= {name: np.empty(0) for name in blobs if "importance" in name and not weighted}
    net, seeds = brew.core.Net("lists"), {}
    for kind in ("list_conv", "list_conv_transpose"):
        op_type, inputs = LIST_OPERATORS[kind]
        extra = ["feats", "bias"] if kind == "list_conv" else []
        seeds[getattr(net, op_type)([*inputs, *extra], kind, normalize=weighted)] = "out_grad"
    for op_type in ("SparseMaxPool", "SparseAveragePool"):
        seeds[getattr(net, op_type)(["feats", LIST[0], LIST[3]], op_type)] = op_type
    net.AddGradientOperators(seeds)
    return net, blobs


def stored(blobs, dtype):
    """As tensors, with the features and their like in `dtype`."""
    wide = torch.promote_types(dtype, torch.float32)
    tensors = {name: torch.tensor(array) for name, array in blobs.items()}
    return {
        name: each.to(dtype if name in ("feats", "out_grad") else wide)
        if each.is_floating_point()
        else each
        for name, each in tensors.items()
    }


def run_grid_case(case, interpret):
    arrays, args, kind = case.arrays, case.meta["args"], case.meta["op"]
    options = {keyword: args[name] for name, keyword in KEYWORDS.items() if name in args}
    blobs = {name: arrays[name] for name in ("coords", "feats", "fine_coords") if name in arrays}
    wanted = {"feats_grad": "feats"}
    if kind != "max_pool":
        dim_in, dim_out = arrays["filter"].shape[-2:]
        options |= {"dim_in": dim_in, "dim_out": dim_out, "no_bias": "bias" not in arrays}
        for name, param in (("filter", "layer_w"), ("bias", "layer_b")):
            if name in arrays:
                blobs[param], wanted[f"{name}_grad"] = arrays[name], param
    if kind == "inverse_conv":
        options["onto"] = brew.SparseBlob("fine_coords", "unread", args["out_spatial_shape"])
    model = brew.ModelHelper()
    x = brew.SparseBlob("coords", "feats", args["spatial_shape"])
    y = HELPERS[kind](model, x, "layer", **options)
    assert list(y.spatial_shape) == args["out_spatial_shape"]
    run(model.net, blobs, interpret=interpret)
    coords = workspace.FetchBlob(y.coords)
    order = np.lexsort(coords.T[::-1])
    grads = model.AddGradientOperators({y.features: "out_grad"})
    run(model.net, {"out_grad": arrays["out_grad"][order.argsort()]}, interpret=interpret)
    results = {name: workspace.FetchBlob(grads[blob]) for name, blob in wanted.items()}
    return results | {
        "out_coords": coords[order],
        "out_feats": workspace.FetchBlob(y.features)[order],
    }


def check_recorded_case(case, interpret=False):
    if case.meta["op"] in LIST_OPERATORS:
        results = run_list(case.meta["op"], case.arrays, interpret, **case.meta["args"])
    else:
        results = run_grid_case(case, interpret)
    recorded = {"out_coords", "out_feats", "feats_grad", "filter_grad", "bias_grad"}
    assert set(results) == recorded & set(case.arrays)
    for name, got in results.items():
        assert_matches(got, case.arrays[name], name, **case.meta["tolerances"])
