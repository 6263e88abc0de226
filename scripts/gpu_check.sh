#!/usr/bin/env bash
# Checks the CUDA back end on a machine with a GPU and no network; see docs/cuda.md.
# Usage: gpu_check.sh pack [SUITES] | run | rehearse
set -euo pipefail
cd "$(dirname "$0")/.."
kit=$PWD/build/kit
build=$PWD/build/gpu

pack() {
  rm -rf "$kit" && mkdir -p "$kit"
  dpkg-query --show --showformat='${Package}\n' 'libfmt[0-9]*' 'libzip[0-9]*' |
    cat - <(printf '%s\n' libcli11-dev libdlpack-dev libfmt-dev libzip-dev \
      libxxhash-dev nlohmann-json3-dev zlib1g-dev) |
    while read -r package; do dpkg-query --listfiles "$package" 2>/dev/null || true; done |
    grep -E '^/usr/(include|lib|share/cmake)/' | grep -v '/libz\.so$' |
    tar --create --no-recursion --absolute-names --files-from - | tar --extract --directory "$kit" 2>/dev/null
  # shellcheck source=/dev/null
  . build/activate
  python -m pip install --quiet --no-compile --target "$kit/python" \
    "$(grep nanobind scripts/requirements.txt)" pytest pytest-xdist typing-extensions
  [[ -z ${1:-} ]] || cp -r "$1" "$kit/suites"
  du -sh "$kit"
}

failed=()
step() {
  echo "== $1 (at $SECONDS s)"
  "${@:2}" || failed+=("$1")
}

suite() {
  seq 0 $((jobs - 1)) | xargs -P "$jobs" -I {} \
    python3 "$kit/suites/$1" "$2" --shard "{}/$jobs" --flags="--target=cuda --cuda-arch=$architecture"
}

check() {
  jobs=$(nproc)
  export PYTHONPATH=$build/python:$kit/python PATH=$build/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  export OMP_NUM_THREADS=1
  cmake -B "$build" -DCMAKE_PREFIX_PATH="$kit/usr" -DSYMTRACE_PYTHON=ON \
    -DPython_EXECUTABLE="$(command -v python3)" "${cmake_flags[@]}" >/dev/null
  cmake --build "$build" --parallel "$jobs" >/dev/null
  step tests python3 -m pytest -q -n "$jobs" -k cuda "${gpu[@]}" tests/end_to_end/test_{cuda_*,operators,random_programs}.py
  if [[ -d $kit/suites ]]; then
    step shapes suite shapes.py '[!s]*'
    step shapes suite shapes.py 's[!c]*'
    step models suite models.py "$models"
  fi
  step benchmark env --unset OMP_NUM_THREADS PYTHONPATH="tests:$PYTHONPATH" python3 -m bench.gpu "${gpu[@]}"
  echo "== done in $SECONDS s; failed: ${failed[*]:-nothing}"
  ((${#failed[@]} == 0))
}

case "${1:-}" in
  pack) pack "${2:-}" ;;
  run)
    architecture=$(python3 -c 'import torch; print("sm_%d%d" % torch.cuda.get_device_capability())')
    gpu=(--gpu) cmake_flags=() models='*'
    check
    ;;
  rehearse)
    export SYMTRACE_CUDA_PATH=$build/lib/emulator
    architecture=sm_80 gpu=() cmake_flags=(-DSYMTRACE_EMULATOR=ON) models='*bert'
    check
    ;;
  *) sed -n '2,3s/^# //p' "$0" >&2 && exit 2 ;;
esac
