"""The stand-in GPU refuses what CUDA refuses, and differs from the CPU where CUDA does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.utils.dlpack import from_dlpack, to_dlpack

from brew.plan.precision import exact_float32
from tests.support import gpu
from tests.support.common import randn


@triton.jit
def increment(x):
    tl.store(x, tl.load(x) + 1)


@pytest.fixture
def log():
    with gpu.stand_in() as log:
        yield log


def test_results_are_where_their_inputs_are(log):
    x = torch.arange(3.0, device="cuda:1", requires_grad=True)
    (grad,) = torch.autograd.grad(x[1:].square().sum(), x)
    made = [grad, x[1:], x.new_tensor([1]), torch.ones(1).to(x), from_dlpack(to_dlpack(grad))]
    assert {each.device for each in made} == {torch.device("cuda", 1)}
    assert x.cpu().is_cpu and x.cuda().device.index == 0
    assert (grad * torch.tensor(2)).tolist() == [0, 4, 8]


def test_a_copy_to_the_gpu_shares_no_memory(log):
    array = np.zeros(2, np.float32)
    torch.as_tensor(array, device="cuda").add_(1)
    torch.from_numpy(array).cuda().add_(1)
    assert not array.any()


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    "refused",
    [
        lambda x: x + torch.ones(2),
        lambda x: x + x.to("cuda:1"),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.tensor(1.0).add_(x[0]),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.long() @ x.long(),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: x.to("cuda:2"),
        lambda x: from_dlpack(x.to("cuda:1")),
        lambda x: increment[(1,)](x.cpu()),
        lambda x: increment[(1,)](x.to("cuda:1")),
        lambda x: increment[(1, 2**16)](x),
    ],
)
def test_what_cuda_refuses(refused, inference, log):
    errors = (RuntimeError, TypeError, BufferError)
    with torch.inference_mode(inference), pytest.raises(errors, match="CUDA would refuse"):
        refused(torch.ones(2, device="cuda"))
    log.refusals.clear()


def test_a_refusal_cannot_be_swallowed():
    with pytest.raises(AssertionError), gpu.stand_in(), pytest.raises(TypeError):
        torch.ones(2, device="cuda").numpy()


@pytest.mark.parametrize(
    "involve_host, waits, uploads",
    [
        (lambda x: x.sum().item(), 1, 0),
        (lambda x: x.tolist(), 1, 0),
        (lambda x: x[x > 0], 1, 0),
        (lambda x: x.nonzero(), 1, 0),
        (lambda x: x[torch.tensor([0])], 1, 0),
        (lambda x: torch.tensor([1.0], device="cuda"), 1, 0),
        (lambda x: x.copy_(torch.ones(2)), 1, 0),
        (lambda x: torch.ones(2).to("cuda", non_blocking=True), 0, 1),
    ],
)
def test_waits_and_copies_are_logged_and_cannot_be_captured(involve_host, waits, uploads, log):
    involve_host(x := torch.ones(2, device="cuda"))
    assert (len(log.waits), len(log.uploads)) == (waits, uploads)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        involve_host(x)
    log.refusals.clear()


def test_a_graph_runs_only_when_replayed_and_without_the_host(log):
    x, factor = torch.zeros(1, device="cuda"), torch.tensor(1.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        increment[(1,)](x)
        y = x * factor.add_(1)
    assert x.item() == 0
    factor.add_(5)
    graph.replay()
    graph.replay()
    assert (x.item(), y.item(), factor.item()) == (2, 4, 7)


def test_without_computing_a_tensor_takes_no_memory():
    with gpu.stand_in(computes=False) as log:
        x = torch.ones(2**40, device="cuda")
        increment[(1,)](x)
        assert (x + x).is_cuda and log.kernels == {"increment"}


def test_division_by_a_number_multiplies_by_its_reciprocal(log):
    x = torch.from_numpy(randn(100))
    assert torch.equal((x.cuda() / 255).cpu(), x * (1 / 255))
    assert not torch.equal(x / 255, x * (1 / 255))
    assert torch.equal((x.cuda() / torch.tensor(255).cuda()).cpu(), x / 255)


def test_a_convolution_uses_tf32_unless_told_not_to(log):
    x = torch.full((1, 1, 1, 1), 1 + 2**-12, device="cuda")
    assert F.conv2d(x, torch.ones_like(x)).item() == 1
    with exact_float32:
        assert F.conv2d(x, torch.ones_like(x)).item() == 1 + 2**-12


@pytest.mark.parametrize(
    "unordered",
    [
        lambda x, rows: rows.sort().indices,
        lambda x, rows: x.index_add(0, rows, x),
        lambda x, rows: x.index_copy(0, rows, x),
        lambda x, rows: x.index_put([rows], x),
        lambda x, rows: x.scatter(0, rows, x),
    ],
)
def test_an_order_that_cuda_does_not_promise_is_not_the_cpus(unordered, log):
    x = torch.tensor([1.0, 2.0**25, -(2.0**25)])
    for rows, agree in ((torch.tensor([2, 0, 1]), True), (torch.tensor([0, 0, 0]), False)):
        assert torch.equal(unordered(x.cuda(), rows.cuda()).cpu(), unordered(x, rows)) == agree
