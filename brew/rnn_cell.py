"""Recurrent layers."""

from brew.rnn.cell import MultiRNNCell, RNNCell
from brew.rnn.lstm import LSTM, LSTMCell

__all__ = ["LSTM", "LSTMCell", "MultiRNNCell", "RNNCell"]
