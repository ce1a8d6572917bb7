"""Recurrent layers."""

from typing import NoReturn as _NoReturn

from brew.rnn.attention import AttentionType
from brew.rnn.attention_cell import (
    AttentionCell,
    LSTMWithAttention,
    LSTMWithAttentionCell,
    MILSTMWithAttentionCell,
)
from brew.rnn.basic import BasicRNN, BasicRNNCell
from brew.rnn.cell import RNNCell
from brew.rnn.lstm import (
    LSTM,
    MILSTM,
    GetLSTMParamNames,
    InitFromLSTMParams,
    LayerNormLSTM,
    LayerNormLSTMCell,
    LayerNormMILSTM,
    LayerNormMILSTMCell,
    LSTMCell,
    LSTMInitializer,
    MILSTMCell,
)
from brew.rnn.wrappers import DropoutCell, MultiRNNCell, MultiRNNCellInitializer, UnrolledCell

__all__ = [
    "LSTM",
    "MILSTM",
    "AttentionCell",
    "AttentionType",
    "BasicRNN",
    "BasicRNNCell",
    "DropoutCell",
    "GetLSTMParamNames",
    "InitFromLSTMParams",
    "LSTMCell",
    "LSTMInitializer",
    "LSTMWithAttention",
    "LSTMWithAttentionCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "LayerNormMILSTM",
    "LayerNormMILSTMCell",
    "MILSTMCell",
    "MILSTMWithAttentionCell",
    "MultiRNNCell",
    "MultiRNNCellInitializer",
    "RNNCell",
    "UnrolledCell",
]

_LEFT_OUT = {
    "cudnn_LSTM": "Use rnn_cell.LSTM, which runs on every device.",
    "layered_LSTM": "Give rnn_cell.LSTM a list as dim_out.",
}


def __getattr__(name: str) -> _NoReturn:
    if name in _LEFT_OUT:
        raise AttributeError(f"brewnet leaves out Caffe2's rnn_cell.{name}. {_LEFT_OUT[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
