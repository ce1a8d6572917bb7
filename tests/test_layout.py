"""What tests share is in `tests/support`, so that any other file can change alone."""

import ast

from tests.support.common import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "tests").rglob("*.py")
}
# A script of `tests/long` is imported only to test it, on a small share of its work.
TESTED_IN = {"tests.long.gpu_check": "tests.plan.cuda."}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_allowed(importer, module):
    if module.startswith("tests.long."):
        return module in TESTED_IN and importer.startswith(TESTED_IN[module])
    return not module.rpartition(".")[2].startswith("test_")


def test_no_file_imports_a_test_file_or_a_long_script():
    assert not [
        f"{importer} imports {module}"
        for importer, path in MODULES.items()
        for module in imports_of(path)
        if module in MODULES and not is_allowed(importer, module)
    ]
