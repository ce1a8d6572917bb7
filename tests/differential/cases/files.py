from tests.differential.call import EXEMPT

for name in (
    "Save",
    "Load",
    "Checkpoint",
    "Snapshot",
    "DBExists",
    "CreateDB",
    "TensorProtosDBInput",
):
    EXEMPT[name] = "It acts on files. tests/proto/test_databases.py reads those that Caffe2 wrote."
EXEMPT["ImageInput"] = "Caffe2's wheel is built without it. See tests/ops/test_image_input.py."
