"""The names inside a predictor file: `predictor_constants.PREDICT_NET_TYPE` and the rest."""

from types import SimpleNamespace

from brew.io import meta_nets, predictor_file

__all__ = ["predictor_constants"]

predictor_constants = SimpleNamespace(
    META_NET_DEF=predictor_file.META_BLOB,
    PREDICTOR_DBREADER=predictor_file.READER_BLOB,
    GLOBAL_INIT_NET_TYPE=predictor_file.GLOBAL_INIT_NET,
    PREDICT_INIT_NET_TYPE=predictor_file.PREDICT_INIT_NET,
    PREDICT_NET_TYPE=predictor_file.PREDICT_NET,
    PARAMETERS_BLOB_TYPE=predictor_file.PARAMETERS,
    INPUTS_BLOB_TYPE=predictor_file.INPUTS,
    OUTPUTS_BLOB_TYPE=predictor_file.OUTPUTS,
    TRAIN_INIT_PLAN_TYPE=meta_nets.TRAIN_INIT_PLAN,
    TRAIN_PLAN_TYPE=meta_nets.TRAIN_PLAN,
    SINGLE_PREDICTOR="SINGLE_PREDICTOR",
    MULTI_PREDICTOR="MULTI_PREDICTOR",
    SHAPE_INFO_BLOB="SHAPE_INFO_BLOB",
    DEFERRED_BLOB_READER="__DEFERRED_BLOB_READER__",
)
