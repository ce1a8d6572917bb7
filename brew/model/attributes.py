"""The attributes of a `ModelHelper` whose assignment the model has to know of."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from brew.graph.blob import Blob, BlobReference
from brew.graph.net import GradientMap, Net, ledger_of
from brew.model.freezing import Gradients

if TYPE_CHECKING:
    from brew.model.helper import ModelHelper


class TableView:
    """A list attribute that reads from and writes to the parameter table."""

    def __init__(self, tag: str | None) -> None:
        self._tag = tag

    def __get__(self, model: "ModelHelper | None", owner: type) -> list[BlobReference]:
        return self if model is None else model._table.view(self._tag)  # type: ignore[return-value]

    def __set__(self, model: "ModelHelper", blobs: Iterable[Blob]) -> None:
        model._table.view(self._tag)._assign(blobs)


class OwnNet:
    """A net that knows its model, even if a script has put another in its place."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: "ModelHelper | None", owner: type) -> Net:
        return self if model is None else vars(model)[self._name]  # type: ignore[return-value]

    def __set__(self, model: "ModelHelper", net: Any) -> None:
        if isinstance(net, Net):
            ledger_of(net).hand_over(model._freezing)
        vars(model)[self._name] = net
        net, init = vars(model).get("net"), vars(model).get("param_init_net")
        if isinstance(net, Net) and isinstance(init, Net) and net is not init:
            ledger_of(net).init = ledger_of(init)
            ledger_of(init).filled_for[model._freezing] = net


class GradientsView:
    """A dictionary attribute whose lost entries are frozen parameters."""

    def __get__(self, model: "ModelHelper | None", owner: type) -> GradientMap:
        return self if model is None else self._tied(model)  # type: ignore[return-value]

    def __set__(self, model: "ModelHelper", entries: Mapping[Any, Any]) -> None:
        model._gradients = self._tied(model).replaced_by(entries)

    @staticmethod
    def _tied(model: "ModelHelper") -> Gradients:
        held = model._gradients
        if not isinstance(held, Gradients) or held.freezing is not model._freezing:
            held = model._gradients = Gradients(model._freezing, held)
        return held
