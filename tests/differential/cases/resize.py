import numpy as np

from tests.differential.call import Call, calls
from tests.differential.cases.convolution import ORDERS, in_order, spell


def images(random, order, rank=2, least=2):
    size = [random.size(least, least + 4) for _ in range(rank)]
    return random.floats(*in_order(order, random.size(1, 2), random.size(1, 3), size))


@calls("ResizeNearest", "UpsampleBilinear")
def resize(random, op_type):
    order = random.pick(*ORDERS) if op_type == "ResizeNearest" else "NCHW"
    x, scales = images(random, order), [random.pick(0.5, 1.0, 1.3, 2.0, 2.0, 3.0) for _ in range(2)]
    if random.size(1, 3) == 1:
        return Call([x, np.float32(scales)], {"order": order})
    return Call([x], {"height_scale": scales[0], "width_scale": scales[1], "order": order})


@calls("ResizeNearest3D")
def resize_volume(random, op_type):
    # Caffe2 refuses other factors.
    scales = {"temporal_scale": random.pick(1.0, 2.0), "height_scale": 2.0, "width_scale": 2.0}
    return Call([images(random, "NCHW", 3, 1)], scales)


@calls("PadImage")
def pad(random, op_type):
    order, mode = random.pick(*ORDERS), random.pick(None, "constant", "reflect", "edge")
    arguments, _ = spell(random, "pad", "tlbr", 2, random.pick(0, 0, -1), 2)
    arguments |= {"order": order, "mode": mode, "value": random.maybe(1.5)}
    return Call([images(random, order, least=3)], arguments)


@calls("RoIAlign")
def align(random, op_type):
    order, count = random.pick(*ORDERS), random.size(1, 4)
    x, corner = images(random, order, least=3), random.between(-3, 8, count, 2)
    rois = np.hstack([corner, corner + random.between(0, 7, count, 2)])
    arguments = {
        "order": order,
        "spatial_scale": random.maybe(0.5),
        "pooled_h": random.maybe(random.size(1, 3)),
        "pooled_w": random.maybe(random.size(1, 3)),
        "sampling_ratio": random.pick(None, 0, 1, 2),
        "aligned": random.maybe(1),
    }
    # Caffe2 has a gradient only in order NCHW, for rows that name their image.
    if random.size() == 1:
        return Call([x[:1], rois], arguments, seeded=())
    rois = np.hstack([random.indices(len(x), count, 1, dtype=np.int32).astype(np.float32), rois])
    return Call([x, rois], arguments, seeded=(0,) * (order == "NCHW"))
