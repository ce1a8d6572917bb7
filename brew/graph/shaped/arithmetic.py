"""Python's operators on blobs, which add operators that compute as numpy would."""

import functools
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from brew.errors import BlobError
from brew.graph.shaped.shapes import Shaped, Size
from brew.graph.shaped.slicing import named_size, sliced
from brew.proto.tensors import data_type_of

if TYPE_CHECKING:
    from brew.graph.net import Net

_FLOAT = np.dtype(np.float32)
NAMES_COMPARED = (
    " == and != compare blobs' names, as does < between two blobs. For a mask, compare with a "
    "number, as in ids > 0, or use the operators EQ, NE and LT on two blobs."
)


class UnknownShape(BlobError, AttributeError):
    """An AttributeError too, so that `hasattr(blob, "shape")` says no."""

    @classmethod
    def of(cls, blob: object, remedy: str = "") -> Self:
        return cls(
            f"The shape of {str(blob)!r} is not known. It follows from an input that is not "
            f"declared with model.input(name, shape), or it depends on the data.{remedy}"
        )


def _operator(op_type: str, reflected: bool = False) -> Any:
    def method(self: "Operand", other: Any) -> Any:
        if isinstance(other, bool):
            raise TypeError(f"Arithmetic on {str(self)!r} was given {other}.{NAMES_COMPARED}")
        if isinstance(other, str):
            other = named_size(_net_of(self), other)[0]
        if not isinstance(other, Operand | Real | np.ndarray):
            return NotImplemented
        return _combined(op_type, *((other, self) if reflected else (self, other)))

    return method


class Operand:
    """The part of a `BlobReference` that is like an array."""

    _from_net: "Net | None"
    # numpy's operators give way to these, and indexing does not make a blob a sequence.
    __array_ufunc__ = __iter__ = None

    def _shaped(self, net: "Net | None" = None) -> Shaped | None:
        net = net or self._from_net
        return net._ledger.shaped(str(self)) if net else None

    @property
    def shape(self) -> tuple[Size, ...]:
        """Each size is a number, a name from `model.input`, or None if it varies otherwise."""
        return self._known().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements. Half storage does not show in it."""
        return self._known().dtype

    def _known(self) -> Shaped:
        if (shaped := self._shaped()) is None:
            raise UnknownShape.of(self)
        return shaped

    _plus, _plus_reflected = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)

    _below, __le__ = _operator("LT"), _operator("LE")
    _above, __ge__ = _operator("GT"), _operator("GE")

    def __neg__(self) -> Self:
        return _net_of(self).Negative(self)

    def __getitem__(self, key: Any) -> Self:
        parts = key if isinstance(key, tuple) else (key,)
        net = _net_of(self, *parts)
        if isinstance(key, Operand | list | np.ndarray):
            indices = key if isinstance(key, Operand) else net.Const(np.asarray(key))
            if (shaped := indices._shaped(net)) and shaped.dtype == bool:
                raise TypeError("A mask is no index. Multiply by it, or use BooleanMask.")
            return net.Gather([self, indices], dense_gradient=True)
        shaped = self._shaped(net)
        return sliced(net, self, parts, shaped.shape if shaped else None)


def _net_of(*operands: Any) -> "Net":
    """A parameter is made in an init net, but arithmetic on it belongs in the net that trains."""
    blobs = [each for each in operands if isinstance(each, Operand)]
    owners = [blob._from_net for blob in blobs if blob._from_net]
    nets = {net for net in owners if not net._ledger.filled_for}
    nets = nets or {net for init in owners for net in init._ledger.filled_for.values()}
    if len(nets) != 1:
        found = f"the nets {sorted(map(str, nets))}" if nets else "no net"
        raise BlobError(
            f"Arithmetic on {[*map(str, blobs)]} needs one net to add to, but they belong to "
            f"{found}. core.BlobReference(name, model.net) is a blob of that name in a model's net."
        )
    return nets.pop()


def _combined(op_type: str, a: Any, b: Any) -> Any:
    net = _net_of(a, b)
    shaped = [x._shaped(net) if isinstance(x, Operand) else None for x in (a, b)]
    types = [each and each.dtype for each in shaped]
    dtype = _result_type(op_type, (a, b), types)

    def converted(x: Any, own: np.dtype[Any] | None) -> Any:
        if not isinstance(x, Operand):
            constant = net.Const(np.asarray(x, dtype if dtype.kind == "i" else _FLOAT))
            return converted(constant, dtype if dtype in (np.int32, np.int64) else _FLOAT)
        # Integers of which nothing is known must not be divided as integers.
        is_cast = own != dtype if own is not None else op_type == "Div" and x is b
        y = net.Cast(x, to=data_type_of(np.empty(0, dtype))) if is_cast else x
        # Or the gradient would go on into the operators on integers.
        return net.StopGradient(y) if own is not None and own.kind != "f" == dtype.kind else y

    if dtype == _FLOAT and op_type == "Mul" and isinstance(a, Real):
        return net.Scale(converted(b, types[1]), scale=float(a))
    if dtype == _FLOAT and op_type == "Mul" and isinstance(b, Real):
        return net.Scale(converted(a, types[0]), scale=float(b))
    if dtype == _FLOAT and op_type == "Pow" and isinstance(b, Real):
        x = converted(a, types[0])
        return net.Sqr(x) if b == 2 else net.Pow(x, exponent=float(b))
    if dtype == np.float64:
        a, b = (x if isinstance(x, Operand) else _double(net, x) for x in (a, b))
        types = [dtype if each is None else each for each in types]
    inputs = list(map(converted, (a, b), types))
    are_vectors = all(each and len(each.shape) == 1 for each in shaped)
    if op_type in ("Pow", "MatMul") and (dtype.kind != "f" or are_vectors):
        return getattr(net, f"ONNX{op_type}")(inputs)
    if op_type == "MatMul":
        return net.BatchMatMul(inputs, broadcast=True)
    return getattr(net, op_type)(inputs)


def _result_type(op_type: str, operands: Any, types: list[Any]) -> np.dtype[Any]:
    """As in torch: floats win over integers, and a number or an array never widens a blob."""
    if any(isinstance(x, Operand) and own is None for x, own in zip(operands, types, strict=True)):
        return _FLOAT
    known = [own for own in types if own is not None]
    if floats := [own for own in known if own.kind == "f"]:
        return functools.reduce(np.promote_types, floats)
    others = [x for x in operands if not isinstance(x, Operand)]
    inverts = op_type == "Pow" and isinstance(operands[1], Integral) and int(operands[1]) < 0
    if op_type == "Div" or inverts or any(np.asarray(x).dtype.kind == "f" for x in others):
        return _FLOAT
    return functools.reduce(np.promote_types, known, np.dtype(np.int32))


def _double(net: "Net", values: Any) -> Any:
    """Arguments hold no more than float32, so the rest is added."""
    high = np.float32(values)
    parts = [net.Const(each) for each in (high, np.float32(np.float64(values) - high))]
    return net.Add([net.Cast(each, to="double") for each in parts])
