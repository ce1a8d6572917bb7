import math

from tests.differential.call import Call, calls


@calls("FC", "FCTransposed")
def fully_connected(random, op_type):
    batch, features, outputs = random.shape(1, 2), random.shape(1, 2), random.shape(1, 2)
    first, second = (outputs, features) if op_type == "FC" else (features, outputs)
    inputs = [random.floats(*batch, *features), random.floats(*first, *second)]
    arguments = {"axis": random.pick(len(batch), -len(features)), "axis_w": len(first)}
    return Call([*inputs, random.floats(math.prod(outputs))], arguments)


@calls("MatMul")
def matrix_product(random, op_type):
    rows, inner, columns = (random.shape(1, 2) for _ in range(3))
    trans_a, trans_b = random.maybe(1), random.maybe(1)
    a = (inner, rows) if trans_a else (rows, inner)
    b = (columns, inner) if trans_b else (inner, columns)
    arguments = {"trans_a": trans_a, "trans_b": trans_b, "axis_a": len(a[0]), "axis_b": len(b[0])}
    inputs = [random.floats(*a[0], *a[1]), random.floats(*b[0], *b[1])]
    # Caffe2's gradient mixes the axes up.
    return Call(inputs, arguments, seeded=(0,) if len(a[0]) == len(b[0]) == 1 else ())


@calls("BatchMatMul")
def batched_product(random, op_type):
    rows, inner, columns = random.shape(3, 3)
    trans_a, trans_b, broadcast = (random.maybe(1) for _ in range(3))
    batches = [random.shape(0, 2)] * 2
    if broadcast:
        batches = [[random.pick(n, 1) for n in each[random.flag() :]] for each in batches]
    a = random.floats(*batches[0], *((inner, rows) if trans_a else (rows, inner)))
    b = random.floats(*batches[1], *((columns, inner) if trans_b else (inner, columns)))
    arguments = {"trans_a": trans_a, "trans_b": trans_b, "broadcast": broadcast}
    # Caffe2 has no gradient with broadcast.
    return Call([a, b], arguments, seeded=() if broadcast else (0,))


@calls("BatchMatMul")
def product_with_vector(random, op_type):
    inner, other, batch = random.size(), random.size(), random.shape(0, 2)
    vector, transposed = random.floats(inner), random.flag()
    # With trans_a and a vector B, Caffe2 leaves part of its output unwritten.
    inputs, arguments = random.pick(
        ([vector, random.floats(inner)], {}),
        ([random.floats(*batch, other, inner), vector], {"trans_b": transposed}),
        ([vector, random.floats(*batch, inner, other)], {"trans_a": transposed}),
        ([vector, random.floats(*batch, other, inner)], {"trans_b": 1}),
    )
    return Call(inputs, arguments | {"broadcast": random.maybe(1)}, seeded=())


@calls("SquaredL2Distance", "L1Distance", "DotProduct", "CosineSimilarity")
def row_measure(random, op_type):
    shape = random.shape(0, 3)
    return Call([random.floats(*shape), random.floats(*shape)], atol=1e-4)


@calls("DotProductWithPadding")
def padded_product(random, op_type):
    rows, length, replicate = random.size(), random.size(), random.maybe(1)
    longer = length * random.size(1, 3) if replicate else random.size()
    inputs = [random.floats(rows, length), random.floats(rows, longer)]
    arguments = {"replicate": replicate, "pad_value": random.maybe(1.5)}
    return Call(inputs[:: random.pick(1, -1)], arguments)
