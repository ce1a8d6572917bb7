"""Caffe2's operators that brewnet does not have, so that errors and the catalogue can say so."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from brew.errors import did_you_mean

# Each family's names. `*` stands for any text.
LEFT_OUT = {
    "detection": (
        "BBoxTransform BoxWithNMSLimit Collect*RpnProposals DistributeFpnProposals DeformConv "
        "GenerateProposals* HeatmapMaxKeypoint PSRoIPool RMACRegions RoIAlignRotated RoIPool"
    ),
    "video input": "AVInput VideoInput",
    "int8 and packed weights": (
        "Int8* *Stylizer*process ByteWeightDequant FbFCPacked FbGemmPack* QuantDecode "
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


def missing_hint(op_type: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an operator that is not registered."""
    if "." in op_type:
        # The importers' name for what they cannot translate.
        return ""
    for family, patterns in LEFT_OUT.items():
        if any(fnmatchcase(op_type.removesuffix("Gradient"), each) for each in patterns.split()):
            return f" It is one of Caffe2's operators for {family}, which brewnet leaves out."
    return did_you_mean(op_type, known)
