"""Giving each process its own share of a database, from a checkpoint that one of them wrote."""

import os

import torch.distributed as dist

from brew.graph.rewrite import all_operators
from brew.io.archive import Archive
from brew.proto.arguments import set_arguments
from brew.proto.reader import DBReader


def place_in_job() -> list[int]:
    """The rank and the number of processes. Joining the job to ask would wait for the others."""
    if dist.is_initialized():
        return [dist.get_rank(), dist.get_world_size()]
    return [int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))]


def take_own_shards(archive: Archive) -> None:
    """Where the writer read the shard of its rank, make this process read that of its own."""
    theirs, (rank, size) = archive.details.get("process"), place_in_job()
    if theirs is None or theirs == [rank, size] or 1 in (size, theirs[1]):
        return
    for name, blob in archive.blobs.items():
        if isinstance(blob, DBReader) and [blob.shard_id, blob.num_shards] == theirs:
            archive.blobs[name] = DBReader(blob.store, size, rank).following(blob)
    for op in (op for net in archive.nets.values() for op in all_operators(net)):
        numbers = {argument.name: argument.i for argument in op.arg}
        if [numbers.get("shard_id", 0), numbers.get("num_shards")] == theirs:
            set_arguments(op, shard_id=rank, num_shards=size)
