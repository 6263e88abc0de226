"""The wheel of `make wheel`, in a fresh environment, on a system that lacks what built it."""

import json
import os
import re
import sys
import zipfile

import numpy as np
import pytest
import torch
import transformers as hf

from conftest import ROOT
from support.compiled import BUILD, succeed

pytestmark = pytest.mark.ship
UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
MINILM, SMOL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(scope="module")
def wheel():
    """`make ship` has made it."""
    [found] = (BUILD / "wheel").glob("*.whl")
    return found


@pytest.fixture(scope="module")
def fresh(wheel, tmp_path_factory):
    """Runs a script with only the wheel and its extra. The system's copies of its own are empty."""
    folder = tmp_path_factory.mktemp("fresh")
    succeed(sys.executable, "-m", "venv", folder / "env")
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    succeed(folder / "env/bin/pip", "install", f"{wheel}[pretrained]", env=plain)
    known = succeed("/sbin/ldconfig", "-p").stdout
    hidden = re.findall(r"=> (\S+/lib(?:fmt|zip|minizip|onig|utf8proc)\.so\S*)", known)
    hide = "".join(f"mount --bind /dev/null {os.path.realpath(path)}\n" for path in hidden)
    hide += f"mount -t tmpfs none '{BUILD}'\n"
    environment = {"PATH": f"{folder}/env/bin:/usr/bin:/bin", "HOME": folder}

    def run(script, *arguments):
        command = [*UNSHARE, "bash", "-ec", hide + script, "bash", *arguments]
        return succeed(*command, cwd=folder, env=environment).stdout

    return run


def test_it_is_abi3_and_manylinux(wheel):
    assert re.search(r"-cp312-abi3-manylinux_2_\d+_", wheel.name)
    verdict = " ".join(succeed(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    assert 'consistent with the following platform tag: "manylinux_2_' in verdict
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if ".libs/" in name]


def test_each_notice_is_there(wheel):
    archive = zipfile.ZipFile(wheel)
    rows = [line.split("|") for line in (ROOT / "NOTICES.md").read_text().splitlines()]
    listed = {name for row in rows if row[2:] for name in re.findall(r"`(.+?)`", row[2])}
    found = re.findall(r"share/symtrace/notices/([^/\n]+)/.", "\n".join(archive.namelist()))
    assert set(found) == listed


def test_the_tools_compile_and_run_the_demo(fresh, demo_export):
    printed = fresh(
        'symtracec "$1" -o demo.so; symtrace-run demo.so --random batch=2,seq=77', demo_export
    )
    assert "scores" in printed


def test_pretrained_models_run_with_no_torch(fresh, tmp_path):
    from sentence_transformers import SentenceTransformer

    for name in (MINILM, SMOL):
        succeed("symtrace", "export", name, "-o", tmp_path / name)
    texts = ["The tallest mountain on Earth is", "Größe matters, " * 150, "a"]
    script = """import importlib.util, json, sys, symtrace
assert importlib.util.find_spec("torch") is None
encoder, decoder = map(symtrace.pretrained, sys.argv[1:3])
rows = encoder.encode(sys.argv[3:]).tolist()
print(json.dumps([rows, decoder.generate(sys.argv[3], 80, tokens=True)]))"""
    printed = fresh('python -c "$@"', script, tmp_path / MINILM, tmp_path / SMOL, *texts)
    rows, tokens = json.loads(printed)
    assert np.abs(rows - SentenceTransformer(MINILM, device="cpu").encode(texts)).max() < 1e-4
    printed = fresh('"$(symtrace prefix)/bin/symtrace-run" "$@"', tmp_path / MINILM, *texts)
    assert (np.float32(list(map(json.loads, printed.splitlines()))) == np.float32(rows)).all()
    given = hf.AutoTokenizer.from_pretrained(SMOL)(texts[0], return_tensors="pt")
    model = hf.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    wanted = model.generate(**given, max_new_tokens=80, do_sample=False)
    assert tokens == wanted[0, given.input_ids.shape[1] :].tolist()
