"""Finding the infinities and NaNs with which a diverged model must not replace a good one."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from brew.errors import BrewError, FileFormatError
from brew.graph.fills import infinite_fills
from brew.io.archive import Archive, read_archive
from brew.ops.base.nesting import net_access
from brew.proto.caffe2_pb2 import NetDef
from brew.proto.files import StrPath
from brew.runtime.not_finite import Flaw, flaw_of, holding


def spoiled(
    blobs: Mapping[str, Any], names: Iterable[str], init: NetDef, infinite: Collection[str] = ()
) -> dict[str, Flaw]:
    """The flaws that are not by design: in `init`'s fills, or in the blobs `infinite`."""
    flaws = {name: flaw for name in names if (flaw := flaw_of(blobs.get(name)))}
    designed = infinite_fills(init).union(infinite) if flaws else set()
    return {name: flaw for name, flaw in flaws.items() if flaw is Flaw.NAN or name not in designed}


def refuse_to_spoil(archive: Archive, path: StrPath) -> None:
    """Raise if the checkpoint at `path` is good where this one is not."""
    init, written = archive.nets["param_init_net"], set(net_access(archive.nets["net"]).writes)
    state = [row["name"] for row in archive.details["parameters"]]
    state += [name for op in init.op for name in op.output if name in written]
    flaws = spoiled(archive.blobs, dict.fromkeys(state), init)
    if not (flaws and Path(path).is_file()):
        return
    with suppress(FileFormatError):
        old = read_archive(path).blobs
        for name, flaw in flaws.items():
            if flaw > flaw_of(old.get(name)) and (name in old or name in written):
                raise BrewError(
                    f"Training has diverged: {holding(name, flaw)}. {path} is left as it was. "
                    "To save this state all the same, choose another path."
                )
