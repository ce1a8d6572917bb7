"""The base of objects that append to a net once it has been differentiated."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from brew.graph.net import Net

__all__ = ["NetModifier"]


class NetModifier(ABC):
    """Calling one calls its `modify_net`."""

    @abstractmethod
    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[Any, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        """Append operators to `net`. `grad_map` gives each parameter's gradient."""

    def __call__(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[Any, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        self.modify_net(
            net,
            init_net=init_net,
            grad_map=grad_map,
            blob_to_device=blob_to_device,
            modify_output_record=modify_output_record,
        )
