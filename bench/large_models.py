"""Exports a random bf16 checkpoint of a large Llama's shape, and gives the time and the memory.

    python -m bench.large_models 1.1b --weights int8
    python -m bench.large_models 7b --weights int4 --folder /a/disk/with/30GB

Private memory is the anonymous memory of `symtrace export` and all that it starts, with their
shared memory, added up 20 times a second. Mapped files do not count, since the system takes their
pages back when it needs them. Other flags go to `symtrace export`.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SHAPES = {
    "1.1b": {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22},
    "7b": {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32},
}
SHAPES["1.1b"] |= {"num_key_value_heads": 4, "max_position_embeddings": 2048}
SHAPES["7b"] |= {"num_key_value_heads": 32, "max_position_embeddings": 4096}
SHARD_BYTES = 1 << 30


def save_checkpoint(folder: Path, shape: dict[str, int]) -> None:
    """With the values that transformers would start training from, a shard at a time."""
    import torch
    import transformers
    from safetensors.torch import save_file

    from support.tiny_models import byte_pairs

    ends = {"bos_token_id": 0, "eos_token_id": 2}
    config = transformers.LlamaConfig(vocab_size=32000, num_attention_heads=32, **shape, **ends)
    config.architectures, config.dtype = ["LlamaForCausalLM"], torch.bfloat16
    for part in (config, byte_pairs()):
        part.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.LlamaForCausalLM(config).state_dict()
    files, size = {}, 0
    for name, weight in weights.items():
        files[name] = f"model-{size // SHARD_BYTES:05}.safetensors"
        size += 2 * weight.numel()
    torch.manual_seed(0)

    def drawn(shape: torch.Size) -> torch.Tensor:
        values = torch.ones(shape) if len(shape) == 1 else torch.randn(shape).mul_(0.02)
        return values.bfloat16()

    for file in sorted(set(files.values())):
        shard = {name: drawn(weights[name].shape) for name in weights if files[name] == file}
        save_file(shard, folder / file, {"format": "pt"})
    index = {"metadata": {"total_size": size}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def private_bytes(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(OSError):
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                own = (at for at in lines if at.startswith(("RssAnon", "RssShmem", "VmSwap")))
                total += sum(1024 * int(line.split()[1]) for line in own)
    return total


def measure(source: Path, output: Path, flags: list[str]) -> int:
    """Prints the export's own lines, each with the time and the peak since the line before."""
    command = [sys.executable, "-m", "symtrace", "export", source, "-o", output, *flags]
    started, free = time.monotonic(), shutil.disk_usage(source).free
    peak = recent = disk = 0
    log = output.with_name("log")
    with log.open("w") as written, log.open() as lines:
        export = psutil.Popen(command, stderr=written, stdout=subprocess.DEVNULL)
        is_over = False
        while not is_over:
            time.sleep(0.05)
            is_over = export.poll() is not None
            peak = max(peak, recent := max(recent, private_bytes(export)))
            disk = max(disk, free - shutil.disk_usage(source).free)
            for line in lines.readlines():
                seconds = time.monotonic() - started
                print(f"{seconds:6.0f} s {recent / 1e9:5.2f} GB  {line}", end="", flush=True)
                recent = 0
    size = sum(file.stat().st_size for file in output.glob("*"))
    print("| time | peak private memory | peak disk | folder |")
    columns = (f"{count / 1e9:.2f} GB" for count in (peak, disk, size))
    print(f"| {time.monotonic() - started:.0f} s | {' | '.join(columns)} |")
    return int(export.returncode)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--layers", type=int, help="fewer, for a quick trial")
    parser.add_argument("--folder", type=Path, help="for the files, which are removed afterwards")
    options, flags = parser.parse_known_args()
    shape = SHAPES[options.shape] | (
        {"num_hidden_layers": options.layers} if options.layers else {}
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        save_checkpoint(source := Path(folder, "source"), shape)
        return measure(source, Path(folder, "export"), flags)


if __name__ == "__main__":
    sys.exit(main())
