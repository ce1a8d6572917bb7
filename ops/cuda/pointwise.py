"""Operators whose plain kernel is one of torch's, which widens half types in its registers."""

from brew.ops.base.operator import Kernel, Operator
from brew.ops.base.tuning import tunes
from brew.ops.cuda.site import Site
from brew.ops.math import activations, arithmetic


@tunes(
    "cuda",
    activations.Relu,
    activations.ReluGradient,
    activations.LeakyRelu,
    activations.Elu,
    activations.Tanh,
    activations.Sigmoid,
    activations.Softmax,
    arithmetic.Add,
    arithmetic.Sub,
    arithmetic.Mul,
    arithmetic.Sum,
)
def as_stored(operator: Operator, site: Site) -> Kernel | None:
    # A sum of one term is its input, and one of three would be rounded twice.
    if type(operator) is arithmetic.Sum and len(site.inputs) != 2:
        return None
    one_type = len({spec.dtype for spec in (*site.inputs, *site.outputs)}) == 1
    return operator.run if one_type else None
