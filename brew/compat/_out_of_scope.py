"""The modules of `caffe2.python` that brewnet leaves out. Importing one says what to use."""

from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_ADVICE = {
    f"caffe2.python.{name}": advice
    for names, advice in {
        "caffe_translator": "Convert the model with Caffe2 once, and load the .pb files.",
        "hypothesis_test_util serialized_test": "Use test_util.TestCase and gradient_checker.",
        "layer_model_helper layer_model_instantiator layers": (
            "Use a ModelHelper and helpers such as brew.fc."
        ),
        "models.download models.squeezenet": (
            "Give brew.load the folder that holds the model's .pb files."
        ),
        "nomnigraph": "Edit net.Proto() in place.",
        "schema": "Pass blobs by name, and feed them with workspace.FeedBlob.",
    }.items()
    for name in names.split()
}


class OutOfScope(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _ADVICE else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        raise ImportError(f"{name} is out of scope for brewnet. {_ADVICE[name]}", name=name)
