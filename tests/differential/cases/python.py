from tests.differential.call import EXEMPT

for name in ("Python", "PythonGradient"):
    EXEMPT[name] = "it calls a function of this process, which a net cannot carry to Caffe2"
