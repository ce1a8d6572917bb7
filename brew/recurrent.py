"""Running any net once per time step."""

from brew.rnn.network import recurrent_net

__all__ = ["recurrent_net"]
