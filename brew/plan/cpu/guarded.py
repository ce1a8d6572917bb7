"""The count of iterations after a `SkipUpdatesIf`, which must stay atomic and within the plan."""

from brew.ops.base.tuning import tunes
from brew.ops.cpu.elementwise import counting
from brew.ops.cpu.site import Site
from brew.ops.training.schedule import Iter
from brew.plan.overflow import Guarded


@tunes("cpu", Guarded, when=lambda op, *_: type(op.update) is Iter and op.update.counts_in_place)
def _count(op: Guarded, site: Site) -> None:
    counting.count(site, op.own_inputs - 1, unless=site.read(op.own_inputs + 1))
