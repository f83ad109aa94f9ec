import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import pacopp_stats

PACKAGE = Path(pacopp_stats.__file__).parent
# Each layer may import only from those before it.
ORDER = """
    version errors common data formula sampling policies weights calibration learners behavior
    prediction study checks factors pipeline diagnostics reporting monitoring saving result
    partitioned fit analyses paper datasets __init__
"""
LAYERS = ORDER.split()
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def source(module):
    return MODULES[module].read_text(encoding="utf-8")


def imports(module):
    """All but those for annotations alone, which may look ahead."""
    tree = ast.parse(source(module))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECK")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            whole = node.module == "pacopp_stats"
            yield from (f"{node.module}.{a.name}" if whole else node.module for a in node.names)


@pytest.mark.parametrize("module", sorted(MODULES))
def test_a_module_imports_only_from_the_layers_before_it(module):
    ours = [name.removeprefix("pacopp_stats.") for name in imports(module) if "pacopp" in name]
    assert [name for name in ours if layer(name) > layer(module)] == []


def test_only_formula_uses_patsy_and_the_numerical_layers_know_no_frames():
    def users(library):
        return {m for m in MODULES if any(name.startswith(library) for name in imports(m))}

    numerical = ("weights", "learners", "behavior.estimation", "behavior.selection")
    assert {module.partition(".")[0] for module in users("patsy")} == {"formula"}
    assert not [module for module in users("pandas") if module.startswith(numerical)]


def test_no_two_classes_share_a_name():
    names = [
        name for module in MODULES for name in re.findall(r"(?m)^class ([A-Z]\w*)", source(module))
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []


@pytest.mark.parametrize(
    "question",
    [
        r"\bClustered\)|\.single_rows|cluster(\))? (is|in|==)|== options.cluster",
        r"(\.|if )by is (not )?None(:| and| else (list|By))|grouping\.columns:",
        r"\.rejects|method\.name (==|in) ",
        r"isinstance\([^)]*\b(Known|Stratified|Modelled|Propensities)\b",
        r"isinstance\([^)]*StatusQuo|is UNNEEDED",
        r"isinstance\([^)]*Band|learner (==|in) ",
    ],
    ids=["clusters", "groups", "method", "logger", "status quo", "band"],
)
def test_few_files_ask_about_any_one_option(question):
    assert 0 < len([module for module in MODULES if re.search(question, source(module))]) <= 5


def test_no_check_raises_or_warns():
    for module in MODULES:
        if module.startswith(("checks", "factors", "pipeline.vet")):
            assert not re.search(r"(?m)^ +(raise |warn\(|announce\()", source(module)), module


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"statsmodels", "matplotlib", "sklearn", "dask", "scipy.stats", "scipy.optimize"}
    code = f"import sys, pacopp_stats; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
