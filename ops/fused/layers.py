"""Operators that only plans hold. Passes put them in place of several of the user's.

They always run natively: a pass makes one only where `tune_cpu` is promised its tensors.
"""

from typing import Any

from brew.ops.base.layout import ImageOperator
from brew.ops.base.operator import Operator
from brew.ops.base.signature import Signature
from brew.ops.base.stepping import Stepping
from brew.ops.cpu.elementwise import batch_norm, softmax, tail, update
from brew.ops.cpu.products import dense
from brew.ops.cpu.site import Site
from brew.ops.nn.cross_entropy import Labelled
from brew.ops.nn.linear import FC
from brew.ops.nn.norm import SpatialBN, SpatialBNGradient
from brew.ops.nn.with_activation import Activated


class Constant(Operator):
    signature = Signature.parse(" -> Y*")

    def setup(self) -> None:
        self.results: list[Any] = []

    def tune_cpu(self, site: Site) -> None:
        for output in filter(self.wants, range(self.output_count)):
            site.constant(output, self.results[output])


class ActivatedFC(Activated, FC):
    def tune_cpu(self, site: Site) -> None:
        self.multiply(site, self.native_activation())


class ActivatedSum(Activated):
    signature = Signature.parse("X* -> Y")

    def tune_cpu(self, site: Site) -> None:
        tail.add(site, self.native_activation())


class FoldAffine(Operator):
    """One map of each channel, `x * factor + term`, and then a batch norm in test mode, as one."""

    signature = Signature.parse("factor? term? scale? bias? mean? var? -> factor term")

    epsilon: float = 0.0

    def tune_cpu(self, site: Site) -> None:
        addresses: list[Any] = [*map(site.read, range(6)), site.write(0), site.write(1)]
        job = batch_norm.Folding._make([*addresses, self.epsilon])
        site.run(batch_norm.fold, job, site.outputs[0].size)


class ChannelAffine(Activated, ImageOperator):
    signature = Signature.parse("X term Z? factor -> Y")

    def tune_cpu(self, site: Site) -> None:
        spec = site.inputs[0]
        layout = self.channels_last(spec)
        x, term, z, factor = site.read(0, layout), site.read(1), site.read(2, layout), site.read(3)
        ending = tail.Tail(
            site.write(0, layout, over=[0, 2]), factor, term, z, self.native_activation()
        )
        tail.apply_tail(site, x, spec.size, ending, self.expect_channels(spec))


class ActivatedBatchNorm(Activated, SpatialBN):
    """In training. Its last output is the factors and the terms that it applied."""

    signature = Signature.parse(
        "X scale bias mean var Z? -> Y mean var saved_mean saved_inv_std coefficients"
    )

    def check_outputs(self) -> None:
        pass

    def tune_cpu(self, site: Site) -> None:
        residual = site.read(5, self.channels_last(site.inputs[0]))
        self.normalise(site, site.write(5), residual, self.native_activation())


class BatchNormReluGradient(SpatialBNGradient):
    """`dY` is the gradient of the ReLU's result, whose input follows from the coefficients."""

    signature = Signature.parse(
        "X scale dY saved_mean saved_inv_std coefficients -> dX dscale dbias"
    )

    def tune_cpu(self, site: Site) -> None:
        self.differentiate(site, site.read(5))


class SoftmaxCrossEntropyGradient(Labelled):
    """The gradient of the scores, from that of `LabelCrossEntropy` of their softmax."""

    signature = Signature.parse("P label:tensor dY -> dX")

    def tune_cpu(self, site: Site) -> None:
        rows = site.inputs[1].size
        classes = site.inputs[0].size // rows
        p, labels, dy = site.read(0), self.checked_labels(site, classes), site.read(2)
        job = softmax.Rows(classes, p, site.write(0, over=[0]), labels, dy)
        softmax.each_row(site, softmax.row_loss_gradient, job, rows)


class FusedStep(Operator):
    """An optimizer's step that makes its own gradient on the way.

    After the step's inputs come the two weights of a weight decay, and then the input of an `FC`,
    whose output's gradient stands in the place of the weights'.
    """

    signature = Signature.parse("inputs:any* -> outputs*")

    def wrap(self, step: Stepping, *, decays: bool, sizes: dense.Sizes | None) -> None:
        self._step, self._decays, self.sizes = step, decays, sizes

    def tune_cpu(self, site: Site) -> None:
        inner, sizes, extra = self._step, self.sizes, len(self._step.input_names)
        inner.wanted = self.wanted
        layout = None if sizes else site.layout(inner.param_input)
        grad = site.read(inner.grad_input, layout)
        others = [site.read(at) for at in range(extra, len(site.inputs))]
        step = inner.native_step(site, layout, [] if sizes else [inner.grad_input])
        if self._decays:
            step = step._replace(grad_weight=others[0], param_weight=others[1])
        if sizes:
            dense.descend(site, sizes, others[-1], grad, step)
        else:
            update.update(site, step, grad, site.inputs[inner.param_input].size)
