"""The generated catalogue of operators."""

import re
import runpy

from brew.ops.base.operator import GradientOperator, operator_class, registered_operators
from tests.support.common import ROOT

CATALOGUE = runpy.run_path(str(ROOT / "docs" / "catalogue.py"))
OURS = [n for n in registered_operators() if operator_class(n).__module__.startswith("brew.")]


def test_it_is_current():
    is_current = CATALOGUE["PAGE"].read_text(encoding="utf-8") == CATALOGUE["page"]()
    assert is_current, "docs/operators.md is out of date: run `make catalogue`."


def test_the_stubs_are_current():
    is_current = CATALOGUE["STUBS"].read_text(encoding="utf-8") == CATALOGUE["stubs"]()
    assert is_current, "The stubs are out of date: run `make catalogue`."


def test_it_names_every_operator():
    named = re.findall(r"(?:^### |`)(\w+)(?=`|$)", CATALOGUE["page"](), re.MULTILINE)
    assert not set(OURS).difference(named)


def test_every_forward_operator_is_described():
    classes = set(map(operator_class, OURS))
    assert not [cls for cls in classes if not cls.__doc__ and not issubclass(cls, GradientOperator)]
