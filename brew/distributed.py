"""Training one model in several processes, started by `torchrun`."""

from brew.train.parallel import barrier, device, init, parallelize, rank, world_size

__all__ = ["barrier", "device", "init", "parallelize", "rank", "world_size"]
