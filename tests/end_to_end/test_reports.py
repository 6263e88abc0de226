"""--explain and --profile: totals by kind of layer first, and one screen unless asked for more."""

import json
import re

import pytest
from torch import nn, randn

from support.compiled import export, refusal, run_tool, succeed, symtracec

BLOCKS = 20
SCREEN_LINES, SCREEN_COLUMNS = 40, 120


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """The export of a model with far more steps than a screen has lines."""

    def block():
        return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    blocks = [block() for _ in range(BLOCKS)]
    return export(tmp_path_factory.mktemp("deep"), nn.Sequential(*blocks), (randn(32, 64),))


def tables(text):
    """The share and the label of each row of the first two tables."""
    row = re.compile(r"([\d.]+)% (?: +[\d.]+ +[\d.]+ )? (\S.*?)(?:  .*)?$", re.MULTILINE)
    parts = text.split("\n\n")[:2]
    return [{label: float(share) for share, label in row.findall(part)} for part in parts]


def assert_fits_a_screen(text):
    lines = text.splitlines()
    assert len(lines) <= SCREEN_LINES
    assert max(map(len, lines)) <= SCREEN_COLUMNS


def assert_adds_up(kinds, layers):
    assert set(kinds) == {f"product ({2 * BLOCKS} steps)", f"norm or softmax ({BLOCKS} steps)"}
    assert sum(layers.values()) == pytest.approx(sum(kinds.values()), abs=0.3)
    names = [re.sub(r" at \S+", "", label) for label in layers]
    assert f"linear + gelu in *.1 ({BLOCKS} steps)" in names


def test_explain_begins_with_totals_and_fits_a_screen(deep):
    text = symtracec(deep, "--explain", "--weights=int8", "--keep-float=7.*").stdout
    assert_fits_a_screen(text)
    assert text.split()[:4] == ["share", "kind", "of", "layer"]
    kinds, layers = tables(text)
    assert_adds_up(kinds, layers)
    assert sum(kinds.values()) == pytest.approx(100, abs=0.2)
    assert f"0.1 and {2 * BLOCKS - 3} others: weights i8" in text
    assert "7.1 and 1 other: f32, since --keep-float names it" in text
    assert "--verbose" in text.splitlines()[-1]


def test_explain_lists_everything_when_asked(deep):
    text = symtracec(deep, "--explain", "--verbose", "--weights=int8").stdout
    assert len(tables(text)[1]) == 3 * BLOCKS
    assert len(re.findall(r"\d+\.\d: weights i8", text)) == 2 * BLOCKS
    assert re.search(r"runs on gemm.i8.widened; not ", text)
    assert "--verbose" not in text
    assert "--verbose requires --explain" in refusal(2, deep, "--emit=plan", "--verbose")


def test_explain_leaves_out_nothing_that_fits(tmp_path):
    source = export(tmp_path, nn.Linear(64, 64), (randn(8, 64),))
    text = symtracec(source, "--explain").stdout
    assert re.search(r"runs on gemm.f32; not gemm.strided: it would take [\d.]+ times", text)
    assert text == symtracec(source, "--explain", "--verbose").stdout


def test_the_profile_begins_with_the_same_totals(deep, tmp_path):
    symtracec(deep, "-o", library := tmp_path / "deep.so")
    timeline = tmp_path / "trace.json"
    command = ("symtrace-run", library, "--random", "--profile")
    text = succeed(*command, "--chrome-trace", timeline).stdout
    assert_fits_a_screen(text)
    kinds, layers = tables(text)
    assert kinds.pop(f"the whole call ({3 * BLOCKS} steps)") == 100
    assert_adds_up(kinds, layers)
    events = json.loads(timeline.read_text())["traceEvents"]
    assert [event["cat"] for event in events[:3]] == ["norm or softmax", "product", "product"]
    assert len(tables(succeed(*command, "--verbose").stdout)[1]) == 3 * BLOCKS
    assert run_tool("symtrace-run", library, "--random", "--verbose").returncode == 2
