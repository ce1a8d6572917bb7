from differential.call import Call, calls


@calls("Relu", "Tanh", "Sigmoid")
def plain(random, op_type):
    return Call([random.floats(*random.shape())])
