"""Running the element-wise region after a layer within that layer's kernel, block by block."""

from typing import cast

import numpy as np

from brew.ops.base.layout import strides_of
from brew.ops.cpu.elementwise.tail import Epilogue
from brew.ops.cpu.regions.emitting import CHANNEL, ONE, WHOLE, emitted
from brew.ops.cpu.regions.tiling import number_words, structure_of
from brew.ops.cpu.site import Site
from brew.ops.fused.sweeps import Access, Sweep

_MOST_OPERANDS = len(Epilogue._fields) - Epilogue._fields.index("a")


def epilogue_of(site: Site, output: int, channels: int) -> Epilogue:
    """For an output that has been placed, whose memory is rows of so many channels."""
    if not (found := site.follower(output)):
        return Epilogue()
    region, own, result = found
    sweeps = region.sweeps(list(map(own.layout, range(len(own.inputs)))))
    if not sweeps or len(sweeps) > 1 or any((sweep := sweeps[0]).reduced):
        return Epilogue()
    places = [_place(each, sweep, channels) for each in (*sweep.loads, *sweep.targets)]
    pairs = zip(sweep.loads, places, strict=False)
    if (
        not all(places)
        or len(places) > _MOST_OPERANDS
        or [place for load, place in pairs if load.buffer.input == result] != [WHOLE]
        or set(places[len(sweep.loads) :]) != {WHOLE}
    ):
        return Epilogue()
    addresses = [own.read(cast(int, x.buffer.input), x.buffer.layout) for x in sweep.loads]
    # The layer may still be reading any other input.
    over = [result]
    for buffer, _ in sweep.targets:
        addresses.append(
            own.write(cast(int, buffer.output), buffer.layout, over=over * (buffer.itemsize == 4))
        )
        over = over * (addresses[-1] not in addresses[:-1])
    structure = structure_of(sweep)._replace(
        reduced=(False, False),
        moving=tuple(place != ONE for place in places[: len(sweep.loads)]),
        places=tuple(places),
    )
    table = np.array([emitted(structure).address, *number_words(sweep)], np.int64)
    return Epilogue(site.table(table), 0, *addresses)


def _place(access: Access, sweep: Sweep, channels: int) -> str:
    """How an operand goes along with the layer's result, if it does. The loops follow that one."""
    dense = strides_of(sweep.sizes)
    if access.strides == dense:
        return WHOLE
    if not any(access.strides):
        return ONE
    along_row = tuple(stride * (stride < channels) for stride in dense)
    return CHANNEL if access.strides == along_row and channels in dense else ""
