"""Regions, whose kernels are generated."""

from brew.ops.base.tuning import tunes
from brew.ops.cpu.regions.tiling import Runner
from brew.ops.cpu.site import Site
from brew.ops.fused.region import Region
from brew.ops.fused.sweeps import Access, Buffer, Sweep


@tunes("cpu", Region)
def _region(op: Region, site: Site) -> None:
    if not (sweeps := op.sweeps(list(map(site.layout, range(len(site.inputs)))))):
        return
    addresses: dict[Buffer, int] = {}
    for buffer, _ in (load for sweep in sweeps for load in sweep.loads):
        if buffer.input is not None:
            addresses[buffer] = site.read(buffer.input, buffer.layout)
    runner = Runner(site, addresses)
    for at, sweep in enumerate(sweeps):
        for target in sweep.targets:
            if (output := target.buffer.output) is not None:
                over = _spent(target, sweep, sweeps[at + 1 :], addresses)
                addresses[target.buffer] = site.write(output, target.buffer.layout, over=over)
        runner.run(sweep)


def _spent(
    target: Access, sweep: Sweep, later: list[Sweep], addresses: dict[Buffer, int]
) -> list[int]:
    """The inputs whose elements are read for the last time just as the target's are written."""
    others = [load for load in sweep.loads if load.strides != target.strides]
    others += [load for each in later for load in each.loads]
    busy = {addresses.get(load.buffer) for load in others}
    busy |= {address for buffer, address in addresses.items() if buffer.output is not None}
    return [
        buffer.input
        for buffer, _ in sweep.loads
        if buffer.input is not None
        and addresses[buffer] not in busy
        and buffer.dtype == target.buffer.dtype
    ]
