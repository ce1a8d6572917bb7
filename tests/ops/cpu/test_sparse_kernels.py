"""The sparse CPU kernels on lists long enough for many passes and threads."""

import functools
import multiprocessing
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import brew
from brew import workspace
from brew.ops.cpu.sparse.memory import Pool
from brew.ops.cpu.sparse.threads import in_shares
from tests.support.common import assert_matches, randn, run
from tests.support.sparse import LIST_OPERATORS, list_net, random_coords, random_list, run_list


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def by_the_formulas(kind, blobs):
    t = {name: torch.tensor(array) for name, array in blobs.items()}
    i, k = t["neighbors_index"].long(), t["neighbors_kernel_index"].long()
    o, a = (
        torch.repeat_interleave(t["neighbors_row_splits"].diff()),
        t["neighbors_importance"].double(),
    )
    x, w = (t[name].double().requires_grad_() for name in ("feats", "filter"))
    if kind == "list_conv":
        c = a * t["inp_importance"][i] / torch.bincount(o, a)[o]
    else:
        c = a * t["out_importance"][o] / t["inp_neighbors_importance_sum"][i]
    y = torch.zeros(t["out_grad"].shape, dtype=torch.float64)
    for tap, weights in enumerate(w):
        y = y.index_add(0, o[k == tap], (c[k == tap, None] * x[i[k == tap]]) @ weights)
    y.backward(t["out_grad"].double())
    return {"out_feats": y.detach(), "feats_grad": x.grad, "filter_grad": w.grad}


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("kind", LIST_OPERATORS)
def test_threads_and_scratch_limit_change_no_bit(kind, rows, set_threads):
    blobs = random_list(np.random.default_rng(rows), 2500, rows, 22_000, 5, (43, 37))
    set_threads(1)
    first, want = run_list(kind, blobs, normalize=True), by_the_formulas(kind, blobs)
    for name, got in first.items():
        largest = float(want[name].abs().max())
        assert_matches(got, want[name].float().numpy(), name, atol=1e-5 * largest)
    for threads, limit in ((2, 64), (5, 0)):
        set_threads(threads)
        for name, got in run_list(kind, blobs, normalize=True, max_temp_mem_MB=limit).items():
            np.testing.assert_array_equal(got, first[name], name)


def test_the_transpose_counts_its_inputs_links_if_it_is_not_told():
    blobs = random_list(np.random.default_rng(0), 30, 20, 90, 4, (3, 2))
    blobs["neighbors_importance"] = np.empty(0)
    told = run_list("list_conv_transpose", blobs, normalize=True)
    blobs["inp_neighbors_row_splits"] = np.empty(0)
    for name, got in run_list("list_conv_transpose", blobs, normalize=True).items():
        assert_matches(got, told[name], name)


def test_the_transpose_gets_its_filter_gradient_from_backprop_filter():
    net, results = list_net("list_conv_transpose")
    (writer,) = (op for op in net.Proto().op if results["filter_grad"] in op.output)
    assert writer.type == "SparseConvTransposeBackpropFilter"


def grid_layers(interpret=False):
    shape, random = (12, 60, 700), np.random.default_rng(0)
    coords = random_coords(random, 30_000, (12, 60, 60))
    # A line longer than the search's buffer of cells.
    coords = np.vstack([coords, np.int32([[2, 5, 5, at] for at in range(700)])])
    model, x = brew.ModelHelper(), brew.SparseBlob("coords", "x", shape)
    same = brew.submanifold_conv(model, x, "same", 3, 5, 3)
    pool = brew.sparse_max_pool(model, same, "pool", 3, stride=2, pad=1)
    back = brew.sparse_inverse_conv(model, pool, "back", 5, 2, 3, stride=2, pad=1, onto=x)
    up = brew.sparse_conv_transpose(model, back, "up", 2, 1, (1, 2, 2), stride=(1, 2, 2))
    model.AddGradientOperators({up.features: "up"})
    brew.seed(0)
    workspace.RunNetOnce(model.param_init_net)
    run(model.net, {"coords": coords, "x": randn(len(coords), 3)}, interpret=interpret)
    return {name: workspace.FetchBlob(name) for name in workspace.Blobs()}


def test_grid_layers_give_the_same_bits_on_any_number_of_threads(set_threads):
    set_threads(1)
    first = grid_layers(interpret=True)
    assert len(first["up"]) == 4 * len(first["x"])
    occupied = torch.zeros(3, 1, 12, 60, 700)
    occupied[:, 0][tuple(first["coords"].T)] = 1
    neighbours = torch.nn.functional.avg_pool3d(occupied, 3, 1, 1, divisor_override=1)[:, 0]
    lengths = np.diff(first["same_neighbors_row_splits"])
    np.testing.assert_array_equal(lengths, neighbours[tuple(first["coords"].T)])
    np.testing.assert_array_equal(first["pool_coords"], neighbours[:, ::2, ::2, ::2].nonzero())
    for threads in (2, 5):
        set_threads(threads)
        for name, got in grid_layers().items():
            np.testing.assert_array_equal(got, first[name], name)


class Footprint(torch.overrides.TorchFunctionMode):
    """The most bytes that numpy, and the tensors that torch calls make, have held at once."""

    def __enter__(self):
        self.peak, self._live = 0, weakref.WeakSet()
        tracemalloc.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.peak += tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if torch.is_tensor(result) and not result._is_view() and result is not args[0]:
            storage = result.untyped_storage()
            if not torch.is_tensor(args[0]) or storage is not args[0].untyped_storage():
                self._live.add(storage)
            self.peak = max(self.peak, sum(each.nbytes() for each in self._live))
        return result


def footprint(net, blobs):
    run(net, blobs)
    with Footprint() as used:
        workspace.RunNet(net)
    return used.peak


@pytest.mark.parametrize("kind", LIST_OPERATORS)
def test_scratch_does_not_grow_with_the_list(kind, set_threads):
    set_threads(2)
    blobs = random_list(np.random.default_rng(0), 50, 50, 400_000, 27, (8, 8))
    assert footprint(list_net(kind, normalize=True, max_temp_mem_MB=1)[0], blobs) < 2**19


def test_the_scratch_limit_holds_for_a_large_filter():
    blobs, used = random_list(np.random.default_rng(0), 9, 9, 50, 27, (128, 256)), {}
    for limit in (1, 64):
        net = brew.core.Net("forward")
        net.SparseConv(LIST_OPERATORS["list_conv"][1], "y", max_temp_mem_MB=limit)
        used[limit] = footprint(net, blobs)
    assert used[1] < 2**20 < used[64]


def squares(_=None):
    return in_shares(lambda first, last: sum(n * n for n in range(first, last)), [0, 2, 2, 4, 5])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_shares_run_from_other_threads_and_after_a_fork(set_threads):
    set_threads(2)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(squares, range(20))) == [[1, 13, 16]] * 20
    assert squares() == [1, 13, 16]
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(squares).get(60) == [1, 13, 16]
    with pytest.raises(ZeroDivisionError):
        in_shares(lambda first, last: 1 / (first - 2), [0, 1, 2, 3])


def test_finished_work_is_freed_at_once(set_threads):
    set_threads(2)
    work = functools.partial(max, 0)
    alive = weakref.ref(work)
    assert in_shares(work, [0, 1, 2]) == [1, 2]
    del work
    assert alive() is None


def test_the_pool_lends_a_block_again_only_when_it_is_free():
    pool = Pool()
    first = pool.empty((1000, 100), torch.float32)
    address, view = first.data_ptr(), first[5:].numpy()
    del first
    second = pool.empty((1000, 100), torch.float32)
    assert second.data_ptr() != address
    del view
    assert pool.empty((900, 100), torch.float32).data_ptr() == address


def test_the_pool_stays_small_when_sizes_wander():
    pool, random = Pool(), np.random.default_rng(0)
    tracemalloc.start()
    for size in 2 ** random.uniform(17, 22, 500):
        pool.empty((int(size),), torch.uint8)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held <= 2 * 2**22 + 2**16
