from differential.call import EXEMPT

EXEMPT["Python"] = "it calls a function of this process, which a net cannot carry to Caffe2"
