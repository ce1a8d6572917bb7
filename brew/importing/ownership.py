"""Keeping imported models apart, since nearly all have parameters called `weight` and the like."""

from brew.errors import BlobError
from brew.graph.net import ledger_of
from brew.model.helper import ModelHelper, table_of
from brew.runtime.current import current_workspace
from brew.runtime.sources import Source


def claim_weights(model: ModelHelper, *, may_fill: bool = False) -> None:
    """Make the workspace hold an imported model's own weights, and set those of others aside.

    With `may_fill`, the names are left free for a model that has not had its own yet.
    """
    table, workspace = table_of(model), current_workspace()
    sources, own = workspace.sources, [ledger_of(model.net), ledger_of(model.param_init_net)]

    def is_foreign(source: Source | None) -> bool:
        """What the script has fed or loaded is meant for whichever model reads it."""
        if source is None or source.net is None or source.checkpoint:
            return False
        net = source.net()
        return net is None or net.owner is None or net.owner.table is not table

    names = [x.name for x in table if table.is_imported and workspace.has_value(x.name)]
    foreign = [name for name in names if is_foreign(sources.get(name))]
    waiting = {name: net for net in own for name in sources.set_aside.get(net, ())}
    lacking = [name for name in foreign if name not in waiting]
    if lacking and not (may_fill and sources.owners.isdisjoint(own)):
        raise BlobError(
            f"The workspace's {lacking[:5]} belong to another model than {model.name!r}. "
            "workspace.RunNetOnce(model.param_init_net) puts the imported weights in their place. "
            "To keep two models apart, give each a workspace with workspace.WorkspaceGuard."
        )
    for name in foreign:
        workspace.set_aside(name)
        if name in waiting:
            sources[name], workspace.blobs[name] = sources.set_aside[waiting[name]].pop(name)
        else:
            del workspace.blobs[name], sources[name]
