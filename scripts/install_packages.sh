#!/usr/bin/env bash
# Installs the Debian packages that are missing. Usage: install_packages.sh build|lint|ship|fuzz
set -euo pipefail

case "$1" in
  build) wanted=(g++ cmake ninja-build ccache catch2 libcli11-dev libdlpack-dev libeigen3-dev
                 libfmt-dev libonig-dev libonnx-dev libprotobuf-dev libutf8proc-dev libxxhash-dev
                 libzip-dev nlohmann-json3-dev protobuf-compiler zlib1g-dev) ;;
  lint) wanted=(clang clang-format clang-tidy) ;;
  ship) wanted=(dpkg-dev file clang g++-aarch64-linux-gnu lld qemu-user) ;;
  fuzz) wanted=(clang libclang-rt-dev) ;;
  *) wanted=("$@") ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. If the build fails, install its packages for: ${wanted[*]}"
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing with apt-get: ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  command -v sudo >/dev/null || { echo "That needs root. Install them, then run make again." >&2; exit 1; }
  as_root=(sudo "${as_root[@]}")
fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
