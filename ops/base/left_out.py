"""Caffe2's operators that brewnet does not have, so that errors and the catalogue can say so."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from brew.errors import did_you_mean

# Each family's names. `*` stands for any text.
LEFT_OUT = {
    "rarer kinds of detection": "DeformConv RMACRegions",
    "Detectron's example of a compiled operator": "ZeroEven",
    "video input": "AVInput VideoInput",
    "int8 and packed weights": (
        "Int8* ByteWeightDequant FbFCPacked FbGemmPack* QuantDecode "
        "FloatToFusedRandRowwiseQuantized FusedRandRowwiseQuantizedToFloat"
    ),
    "other communication between machines": (
        "DestroyCommonWorld Reduce ReduceScatter ReceiveTensor SendTensor NCCLAllGather "
        "NCCLReduce* RedisStoreHandlerCreate StoreAdd StoreGet StoreSet StoreWait"
    ),
    "data sets and readers": (
        "AtomicAppend CheckDatasetConsistency CollectTensor ComputeOffset *TensorVector* *Cursor* "
        "*RebatchingQueue *TextFileReader* CreateBlobsQueueDB LastNWindowCollector PackRecords "
        "ReadNextBatch ReadRandomBatch ReservoirSampling SortAndShuffle TrimDataset UnPackRecords "
        "WeightedSampleDequeueBlobs"
    ),
    "indexes, maps and feature records": (
        "*IndexCreate IndexFreeze IndexGet IndexHash IndexLoad IndexSize IndexStore CreateMap "
        "KeySplit KeyValueToMap MapToKeyValue Merge*FeatureTensors NGramFromCategorical "
        "Sparse*DropoutWithReplacement"
    ),
    "running statistics": (
        "APMeter AveragePut IncrementPut StdDevPut StatRegistry* BisectPercentile Percentile "
        "Quantile SelfBinningHistogram"
    ),
    "specialised layers and decoders": (
        "CTCBeamSearchDecoder HSoftmax* HuffmanTreeHierarchy InferenceLSTM LambdaRankNdcg "
        "SwapBestPath ViterbiPath TT TTLinear TTSparseLengthsSum"
    ),
    "fusions made by Caffe2's own tools": (
        "*SparseAdagradFusedWithSparseLengths* ConcatBatchMatMulBatchGatherOp UnsafeCoalesce"
    ),
    "bridges and internals": (
        "C10LayerNorm* ONNXWhile Onnxifi PythonDLPack RecurrentNetworkBlobFetcher "
        "rnn_internal_* EstimateAllBlobSizes GetGPUMemoryUsage Crash LogFatal "
        "ThrowChildThreadException"
    ),
}

_TORCH_NAMES = {
    "Swish": "SiLU",
    "FC, or brew.fc": "Linear",
    "Conv, or brew.conv": "Conv1d Conv2d Conv3d",
    "ConvTranspose, or brew.conv_transpose": "ConvTranspose1d ConvTranspose2d ConvTranspose3d",
    "SpatialBN, or brew.spatial_bn": "BatchNorm BatchNorm1d BatchNorm2d BatchNorm3d",
    "InstanceNorm, or brew.instance_norm": "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
    "MaxPool, or brew.max_pool": "MaxPool1d MaxPool2d MaxPool3d",
    "AveragePool, or brew.average_pool": "AvgPool AvgPool1d AvgPool2d AvgPool3d",
    "brew.average_pool with global_pooling=True": "AdaptiveAvgPool1d AdaptiveAvgPool2d",
    "LRN": "LocalResponseNorm",
    "Gather, or brew.embedding": "Embedding IndexSelect",
    "SparseLengthsSum": "EmbeddingBag",
    "brew.attention": "MultiheadAttention ScaledDotProductAttention",
    "ResizeNearest, or brew.upsample": "Upsample Interpolate",
    "ONNXLogSoftmax, or brew.log_softmax": "LogSoftmax",
    "SoftmaxWithLoss, or brew.cross_entropy": "CrossEntropyLoss NLLLoss",
    "brew.binary_cross_entropy": "BCEWithLogitsLoss BCELoss",
    "brew.mse_loss": "MSELoss",
    "brew.l1_loss": "L1Loss",
    "brew.huber_loss": "HuberLoss",
    "ReduceMean with axes= and keepdims=": "Mean",
    "ReduceSum with axes= and keepdims=": "Sum",
    "ReduceMax with axes= and keepdims=": "Max Amax",
    "ReduceMin with axes= and keepdims=": "Min Amin",
    "Concat": "Cat",
    "Concat with add_axis=1": "Stack",
    "Clip": "Clamp Hardtanh ReLU6",
    "Transpose": "Permute",
    "Reshape": "View",
    "ExpandDims": "Unsqueeze",
    "BatchMatMul": "Bmm",
    "Negative": "Neg",
    "Sqr": "Square",
    "StopGradient": "Detach",
    "Copy": "Identity",
    "Range": "Arange",
}
_OF_TORCH = {name.lower(): ours for ours, names in _TORCH_NAMES.items() for name in names.split()}


def missing_hint(op_type: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an operator that is not registered."""
    if "." in op_type:
        # The importers' name for what they cannot translate.
        return ""
    for family, patterns in LEFT_OUT.items():
        if any(fnmatchcase(op_type.removesuffix("Gradient"), each) for each in patterns.split()):
            return f" It is one of Caffe2's operators for {family}, which brewnet leaves out."
    return torch_hint(op_type) or did_you_mean(op_type, known)


def torch_hint(name: str) -> str:
    ours = _OF_TORCH.get(name.lower().replace("_", ""))
    return f" That is torch's name: use {ours}." if ours else ""
