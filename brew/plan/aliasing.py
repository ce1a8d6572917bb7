"""Running a program among blobs that an `Alias` has made one memory."""

from collections.abc import Callable, Iterator

from torch import Tensor

from brew.ops.base.operator import Blobs
from brew.ops.math.alias import Aliases, FollowAlias, followers
from brew.plan.program import Program
from brew.plan.running import Record, Stage


class Stages:
    """A program's stages, which are made again when the blobs that it writes gain aliases.

    `aliases` is None for a nested net that runs among blobs of its own.
    """

    def __init__(
        self, program: Program, aliases: Aliases | None, cut: Callable[[Program], list[Stage]]
    ) -> None:
        self._program, self._aliases, self._cut = program, aliases, cut
        self._own = [node.definition for node in program.nodes if node.definition.type == "Alias"]
        # What such a blob was an alias of before the run does not matter.
        self._renewed = {each.output[0] for each in self._own} - program.inputs.keys()
        self._heeded = Aliases()
        self._stages = cut(_with_followers(program, self._heeded))

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def run(self, blobs: Blobs, record: Record | None = None) -> None:
        if self._aliases is not None:
            if self._aliases.groups or self._heeded.groups:
                self._heed(self._aliases, blobs)
            for definition in self._own:
                self._aliases.note(definition)
        for stage in self._stages:
            stage(blobs, record)

    def _heed(self, aliases: Aliases, blobs: Blobs) -> None:
        present = aliases.restricted(
            lambda name: name not in self._renewed and isinstance(blobs.get(name), Tensor)
        )
        written = self._program.results.keys()
        heeded = Aliases(each for each in present.groups.values() if not written.isdisjoint(each))
        if heeded.groups != self._heeded.groups:
            self._stages = self._cut(_with_followers(self._program, heeded))
            self._heeded = heeded


def _with_followers(program: Program, aliases: Aliases) -> Program:
    missing = list(followers([node.definition for node in program.nodes], aliases))[::-1]
    if not missing:
        return program
    followed = Program()
    for at, node in enumerate(program.nodes):
        followed.append(node.operator, node.definition, node.origin, node.net_name)
        while missing and missing[-1][0] == at:
            follower = FollowAlias(missing.pop()[1])
            follower.host, follower.device = node.operator.host, node.operator.device
            followed.append(follower, node.definition, node.origin, node.net_name)
    return followed
