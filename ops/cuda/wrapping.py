"""Operators that wrap another, whose kernel takes the further inputs as keywords."""

from typing import Any

from brew.ops.base.operator import Kernel
from brew.ops.base.spec import Spec
from brew.ops.base.tuning import tuner_of, tunes
from brew.ops.cuda.rules import roles_of
from brew.ops.cuda.site import Site
from brew.ops.fused.layers import WithReluGradient
from brew.ops.fused.planned import Wrapping
from brew.ops.fused.step import FusedStep


def _inner_has_kernel(operator: Wrapping, *specs: Spec) -> bool:
    return tuner_of("cuda", operator.inner, operator.parts(specs)[0]) is not None


def _step_has_kernel(step: FusedStep, *specs: Spec) -> bool:
    roles, guarded = roles_of(step.inner), set(zip(step.unchanged, step.guarded, strict=True))
    return (
        roles is not None
        and "features" not in step.extras
        and ("decay" not in step.extras or roles.indices is None)
        and guarded in (set(), set(roles.state))
    )


@tunes("cuda", WithReluGradient, when=_inner_has_kernel)
@tunes("cuda", FusedStep, when=_step_has_kernel)
def with_extras(operator: Wrapping, site: Site) -> Kernel:
    inner = operator.inner
    tuner = tuner_of("cuda", inner, operator.parts(site.inputs)[0])
    own_kernel = tuner and tuner(inner, site)
    assert own_kernel

    def kernel(*inputs: Any) -> Any:
        own, extras = operator.parts(inputs)
        return own_kernel(*inner.spread(own), **extras)

    return kernel
