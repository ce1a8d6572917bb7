"""Circular and hyperbolic functions. `Tanh` is with the activations."""

from torch import Tensor

from brew.ops.math.value_and_slope import Elementwise, elementwise


@elementwise("X dY")
class Sin(Elementwise):
    """The sine."""

    def run(self, x: Tensor) -> Tensor:
        return x.sin()

    def slope(self, x: Tensor) -> Tensor:
        return x.cos()


@elementwise("X dY")
class Cos(Elementwise):
    """The cosine."""

    def run(self, x: Tensor) -> Tensor:
        return x.cos()

    def slope(self, x: Tensor) -> Tensor:
        return -x.sin()


@elementwise("X dY")
class Tan(Elementwise):
    """The tangent."""

    def run(self, x: Tensor) -> Tensor:
        return x.tan()

    def slope(self, x: Tensor) -> Tensor:
        return x.cos() ** -2


@elementwise("X dY")
class Asin(Elementwise):
    """The inverse sine."""

    def run(self, x: Tensor) -> Tensor:
        return x.asin()

    def slope(self, x: Tensor) -> Tensor:
        return (1 - x * x).rsqrt()


@elementwise("X dY")
class Acos(Elementwise):
    """The inverse cosine."""

    def run(self, x: Tensor) -> Tensor:
        return x.acos()

    def slope(self, x: Tensor) -> Tensor:
        return -(1 - x * x).rsqrt()


@elementwise("X dY")
class Atan(Elementwise):
    """The inverse tangent."""

    def run(self, x: Tensor) -> Tensor:
        return x.atan()

    def slope(self, x: Tensor) -> Tensor:
        return 1 / (1 + x * x)


@elementwise("dY X")
class Sinh(Elementwise):
    """The hyperbolic sine."""

    def run(self, x: Tensor) -> Tensor:
        return x.sinh()

    def slope(self, x: Tensor) -> Tensor:
        return x.cosh()


@elementwise("dY X")
class Cosh(Elementwise):
    """The hyperbolic cosine."""

    def run(self, x: Tensor) -> Tensor:
        return x.cosh()

    def slope(self, x: Tensor) -> Tensor:
        return x.sinh()
