"""Where torch's CUDA kernels give other numbers than its CPU kernels.

Where CUDA promises no order, these take the opposite of the CPU's, so that relying on one shows.
"""

import functools

import torch
from torch import Tensor

aten = torch.ops.aten


def _divide(function, x, by, **kwargs):
    """A number from the host is inverted there, and the kernel multiplies."""
    dividend = x.clone()
    result = function(x, by, **kwargs)
    if result.is_floating_point():
        wide = torch.promote_types(result.dtype, torch.float32)
        result.copy_(dividend.to(wide) * torch.as_tensor(by, dtype=wide).reciprocal())
    return result


def _as_tf32(x):
    """Rounded to ten bits after the point."""
    if not isinstance(x, Tensor) or x.dtype != torch.float32:
        return x
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).where(x.isfinite(), x)


def _product(settings, factors, function, *args, **kwargs):
    if settings.fp32_precision == "tf32":
        args = [_as_tf32(x) if at in factors else x for at, x in enumerate(args)]
    return function(*args, **kwargs)


def _sort(function, x, dim=-1, descending=False, *, stable=False):
    if stable or not x.ndim:
        return aten.sort.stable(x, stable=True, dim=dim, descending=descending)
    values, places = aten.sort.stable(x.flip(dim), stable=True, dim=dim, descending=descending)
    return values, x.shape[dim] - 1 - places


def _by_rows(function, x, dim, index, source, **kwargs):
    if index.ndim and source.ndim:
        index, source = index.flip(0), source.flip(dim)
    return function(x, dim, index, source, **kwargs)


def _scatter(function, x, dim, index, source):
    if index.ndim and index.ndim == source.ndim:
        index, source = index.flip(dim), source[tuple(map(slice, index.shape))].flip(dim)
    return function(x, dim, index, source)


def _put(function, x, indices, values, accumulate=False):
    """Modelled for one list of rows. With `accumulate`, CUDA sorts and then adds in order."""
    rows = indices[0]
    if not accumulate and len(indices) == 1 and rows.ndim == 1 and rows.dtype != torch.bool:
        indices, values = [rows.flip(0)], values.flip(0) if values.ndim == x.ndim else values
    return function(x, indices, values, accumulate)


_CUDNN, _CUBLAS = torch.backends.cudnn.conv, torch.backends.cuda.matmul
_DIFFERENT = {
    function: kernel
    for kernel, functions in {
        functools.partial(_product, _CUDNN, (0, 1)): [aten.convolution.default],
        functools.partial(_product, _CUDNN, (0, 1, 2)): [aten.convolution_backward.default],
        functools.partial(_product, _CUBLAS, (0, 1)): [aten.mm.default, aten.bmm.default],
        functools.partial(_product, _CUBLAS, (1, 2)): [aten.addmm.default, aten.baddbmm.default],
        _sort: [aten.sort.default, aten.sort.stable],
        _by_rows: [
            each.default
            for each in (aten.index_add, aten.index_add_, aten.index_copy, aten.index_copy_)
        ],
        _scatter: [
            *(aten.scatter.src, aten.scatter_.src),
            *(aten.scatter_add.default, aten.scatter_add_.default),
        ],
        _put: [aten.index_put.default, aten.index_put_.default],
    }.items()
    for function in functions
}


def as_on_cuda(function, args, is_on_host):
    """What to call in place of `function`."""
    if function in (aten.div.Tensor, aten.div_.Tensor, aten.div.out):
        by_number = not isinstance(args[1], Tensor) or is_on_host(args[1])
        if by_number and isinstance(args[0], Tensor):
            return functools.partial(_divide, function)
    return functools.partial(_DIFFERENT[function], function) if function in _DIFFERENT else function
