from brew.ops.base.operator import operator_class, registered_operators
from tests.differential.call import EXEMPT

EXEMPT |= dict.fromkeys(
    [
        "AdamCorrections",
        "AdamW",
        "CountRuns",
        "CountedLabels",
        "Remember",
        "SparseAdamW",
        "UniteSites",
    ],
    "Caffe2 has no such operator",
)
EXEMPT |= {
    name: "it is ONNX's or torch's, and is compared with those"
    for name in registered_operators()
    if operator_class(name).__module__.startswith("brew.ops.standard.")
}
