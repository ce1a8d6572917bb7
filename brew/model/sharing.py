"""Sharing parameters between name scopes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from brew.errors import BrewError
from brew.graph.scope import SEPARATOR, CurrentNameScope, as_prefix, scoped

_redirects: ContextVar[Mapping[str, str]] = ContextVar("redirects", default=MappingProxyType({}))


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Make the parameters of some name scopes those of others.

    `ParameterSharing({"right": "left"})` has `right/fc_w` be `left/fc_w`. Names are relative to
    the current scope, which is itself written `""`.
    """
    if not isinstance(shared_scopes, Mapping):
        raise TypeError(f"Expected scopes such as {{'right': 'left'}}, not {shared_scopes!r}.")
    here = CurrentNameScope()
    added = {here + as_prefix(own): here + as_prefix(other) for own, other in shared_scopes.items()}
    with scoped(_redirects, {**_redirects.get(), **added}):
        yield


def parameter_name(name: str) -> str:
    """The full name of the parameter called `name` in the current name scope."""
    return _resolve(CurrentNameScope(), ()) + name


class ParameterSharingContext:
    """For layers that name their parameters without `ModelHelper.create_param`."""

    def get_parameter_name(self, name: str) -> str:
        """The full name of a parameter, under the current name scope and `ParameterSharing`."""
        return parameter_name(name)


parameter_sharing_context = ParameterSharingContext()


def _resolve(scope: str, visited: tuple[str, ...]) -> str:
    if scope in visited:
        raise BrewError(
            f"ParameterSharing goes round in a circle: {' -> '.join([*visited, scope])}"
        )
    redirects, prefix = _redirects.get(), scope
    while prefix and redirects.get(prefix, prefix) == prefix:
        prefix = prefix[: prefix.rfind(SEPARATOR, 0, -1) + 1]
    if not prefix:
        return scope
    return _resolve(redirects[prefix], (*visited, scope)) + scope.removeprefix(prefix)
