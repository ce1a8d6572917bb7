from tests.differential.call import EXEMPT

EXEMPT |= dict.fromkeys(
    [
        "Devoxelize",
        "GatherSites",
        "OccupiedSites",
        "Rulebook",
        "ScatterSites",
        "SparseAveragePool",
        "SparseConv",
        "SparseConvTranspose",
        "SparseGlobalPool",
        "SparseMaxPool",
        "Voxelize",
    ],
    "Caffe2 has no such operator. See tests/ops/points.",
)
