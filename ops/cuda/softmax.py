"""The softmax by torch's kernel, which keeps a row in its registers and widens half types there."""

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import as_matrix
from brew.ops.base.tuning import tunes
from brew.ops.cuda.site import Site
from brew.ops.math.activations import Softmax


@tunes("cuda", Softmax)
def softmax(op: Softmax, site: Site) -> Kernel:
    dtype = site.outputs[0].dtype
    return lambda x: as_matrix(x, op.axis).softmax(1, dtype=dtype).reshape(x.shape)
