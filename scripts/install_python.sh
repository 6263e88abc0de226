#!/usr/bin/env bash
# Makes a private Python environment with PyTorch and the test tools. Usage: install_python.sh FOLDER
set -euo pipefail

folder=$1
scripts=$(dirname "$0")
requirements=$scripts/requirements.txt
torch_version=2.14.1

cmp -s "$requirements" "$folder/requirements.txt" && exit 0

make_venv() {
  python3 -c 'import ensurepip' 2>/dev/null || "$scripts/install_packages.sh" python3 python3-venv
  python3 -c 'import os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    "$scripts/install_packages.sh" python3-dev
  python3 -m venv "$folder"
}

if ! "$folder/bin/python" -c 'import torch' 2>/dev/null; then
  # Only an environment that this script began, and did not finish, is cleared.
  if [[ -e $folder && -n $(ls -A "$folder") && ! -e $folder.unfinished ]]; then
    echo "$folder exists and has no PyTorch; install it there, or choose another with ENV=" >&2
    exit 1
  fi
  mkdir -p "$(dirname "$folder")"
  touch "$folder.unfinished"
  rm -rf "$folder"
  conda=$(command -v micromamba mamba conda | head -n 1 || true)
  if python3 -c 'import torch' 2>/dev/null; then
    echo "Creating $folder, on top of the PyTorch that python3 already has"
    make_venv
    python3 -c 'import sys; print(*(path for path in sys.path if path.endswith("-packages")), sep="\n")' \
      >"$("$folder/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/inherited.pth"
  elif [[ -n $conda ]]; then
    echo "Creating $folder, with PyTorch $torch_version from conda-forge"
    "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
      python=3.13 "pytorch-cpu=$torch_version" pip
  else
    echo "Creating $folder, with PyTorch $torch_version from pip"
    make_venv
    "$folder/bin/python" -m pip install --quiet "torch==$torch_version"
  fi
  rm "$folder.unfinished"
fi

echo "Installing $requirements into $folder"
PIP_ROOT_USER_ACTION=ignore "$folder/bin/python" -m pip install --quiet --requirement "$requirements"
cp "$requirements" "$folder/requirements.txt"
