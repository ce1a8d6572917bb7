"""Running any net once per time step."""

from typing import NoReturn as _NoReturn

from brew.rnn.network import recurrent_net, set_rnn_executor_config

__all__ = ["recurrent_net", "set_rnn_executor_config"]


def __getattr__(name: str) -> _NoReturn:
    if name == "retrieve_step_blobs":
        raise AttributeError(
            f"brewnet leaves out Caffe2's recurrent.{name}. To see each step's blobs, use "
            "rnn_cell.UnrolledCell or static_rnn_unroll_size."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
