#!/usr/bin/env bash
# Gives timm an environment to run in, and prints its Python. Usage: install_vision.sh MAIN FOLDER
# timm needs torchvision, whose build from PyPI does not load beside conda-forge's PyTorch.
set -euo pipefail

main=$1
folder=$2
requirements=$(dirname "$0")/requirements.txt
version() { "$main/bin/python" -c "$1"; }

if [[ ! -d $main/conda-meta ]]; then
  folder=$main
  version 'import timm' 2>/dev/null ||
    "$main/bin/python" -m pip install --quiet timm "torch==$(version 'import torch; print(torch.__version__)')" >&2
elif ! cmp -s "$requirements" "$folder/requirements.txt"; then
  conda=$(command -v micromamba mamba conda | head -n 1 || true)
  [[ -d $folder/conda-meta ]] ||
    "${conda:?a conda client is needed}" create --yes --prefix "$folder" --override-channels \
      --channel conda-forge pip pytorch-cpu torchvision \
      "python=$(version 'import sys; print(*sys.version_info[:2], sep=".")')" >&2
  PIP_ROOT_USER_ACTION=ignore "$folder/bin/python" -m pip install --quiet --requirement "$requirements" timm >&2
  cp "$requirements" "$folder/requirements.txt"
fi
echo "$folder/bin/python"
