#!/usr/bin/env bash
# Checks the CUDA back end on a machine with a GPU and no network; see docs/cuda.md. Usage:
#   gpu_check.sh pack [SUITES]
#   gpu_check.sh [rehearse] [build | smoke | tests [PART] | bench [WORDS] | profile [WORDS] | run]
set -euo pipefail
cd "$(dirname "$0")/.."
kit=$PWD/build/kit
build=$PWD/build/gpu
results=${GPU_CHECK_RESULTS:-$build/results}
jobs=$(nproc)

pack() {
  rm -rf "$kit" && mkdir -p "$kit"
  dpkg-query --show --showformat='${Package}\n' 'libfmt[0-9]*' 'libzip[0-9]*' 'libproto[bc]*' |
    cat - <(printf '%s\n' libcli11-dev libdlpack-dev libeigen3-dev libfmt-dev libzip-dev \
      libonig-dev libonig5 libutf8proc-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev \
      libonnx-dev protobuf-compiler) |
    while read -r package; do dpkg-query --listfiles "$package" 2>/dev/null || true; done |
    grep -E '^/usr/(bin|include|lib|share/cmake)/' | grep -vE '/(libz\.so|libproto(buf|c)\.a)$' |
    tar --create --no-recursion --absolute-names --files-from - | tar --extract --directory "$kit" 2>/dev/null
  # shellcheck source=/dev/null
  . build/activate
  python -m pip install --quiet --no-compile --target "$kit/python" \
    "$(grep nanobind scripts/requirements.txt)" expecttest pytest pytest-xdist typing-extensions
  [[ -z ${1:-} ]] || cp -r "$1" "$kit/suites"
  du -sh "$kit"
}

# Runs a command for what is left of the step's time, so that a step ends within ten minutes.
in_time() {
  local left=$((limit - SECONDS)) status=124
  ((left < 1)) || { timeout --kill-after 10 "$left" "$@" && return || status=$?; }
  ((status != 124 && status != 137)) || echo "== out of time"
  return "$status"
}

step_build() {
  local least=aarch64
  [[ $(uname -m) != x86_64 ]] || least=x86-64-v2 # the host code of a CUDA model needs no more
  in_time cmake -B "$build" -DCMAKE_PREFIX_PATH="$kit/usr" -DSYMTRACE_PYTHON=ON \
    -DPython_EXECUTABLE="$(command -v python3)" -DSYMTRACE_PREBUILT="$least" \
    -DSYMTRACE_EMULATOR="$emulates" &&
    LD_LIBRARY_PATH=$kit/usr/lib/$(uname -m)-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
      in_time cmake --build "$build" --parallel "$jobs" # the kit's protoc needs its libraries
}

step_smoke() {
  in_time python3 -m bench.gpu_smoke "$build/smoke" "${target[@]}"
}

pytest_files() {
  in_time python3 -m pytest -v -rfE -n "$jobs" "${gpu[@]}" "$@"
}

suite() {
  seq 0 $((jobs - 1)) | in_time xargs -P "$jobs" -I {} \
    python3 "$kit/suites/$1" "${@:2}" --shard "{}/$jobs" --flags="${target[*]}"
}

part_kernels() { pytest_files -m 'not ship' -k 'not spill and not smoke' tests/end_to_end/test_cuda_{generation,kernels,libraries,models,runtime}.py; }
# Its cases of TorchScript would need LibTorch.
part_shapes() { suite shapes.py '[!s]*' 's[!c]*'; }
part_models() { suite models.py "$models"; }
part_operators() { pytest_files -k cuda tests/end_to_end/test_{operators,random_programs}.py; }

# Without a PART, it goes on from where the last such step ran out of time.
step_tests() {
  local parts=(kernels shapes models operators) finished=0 failed=0
  [[ -d $kit/suites ]] || parts=(kernels operators)
  if [[ -n ${1:-} ]]; then
    [[ " ${parts[*]} " == *" $1 "* ]] || { echo "tests: got '$1', expected one of ${parts[*]}" && return 2; }
    "part_$1"
    return
  fi
  mkdir -p "$build/parts"
  for part in "${parts[@]}"; do
    [[ ! -e $build/parts/$part ]] || continue
    echo "== $part, at $SECONDS s"
    "part_$part" && outcome=passed || outcome=FAILED
    if ((SECONDS >= limit)); then
      # One that had the whole step would do no better in the next.
      ((finished > 0)) || echo "FAILED, for lack of time" >"$build/parts/$part"
      echo "== run this step again to go on" && return 1
    fi
    echo "$outcome" >"$build/parts/$part"
    finished=$((finished + 1))
  done
  grep -H . "$build"/parts/* | sed 's|.*/|== |'
  ! grep -q FAILED "$build"/parts/* || failed=1
  rm -r "$build/parts"
  return $failed
}

step_bench() {
  in_time env --unset OMP_NUM_THREADS python3 -m bench.gpu "$results/bench.jsonl" "${gpu[@]}" --only "${1:-}" "${@:2}"
}

step_profile() {
  step_bench "${1:-}" --profile
}

count_fallbacks() {
  awk '/: no engine/ { slow++ }
       END { printf "== cuDNN had no engine for %d of %d graphs\n", slow, NR }' "$SYMTRACE_CUDA_LOG"
}

step() {
  local status=0
  SECONDS=0
  [[ $1 == build || -x $build/bin/symtracec ]] || { echo "run the build step first" >&2 && return 2; }
  mkdir -p "$results"
  export SYMTRACE_CUDA_LOG=$results/$1.cudnn.log
  "step_$1" "${@:2}" 2>&1 | tee --append "$results/$1.log" || status=$?
  [[ ! -e $SYMTRACE_CUDA_LOG ]] || count_fallbacks | tee --append "$results/$1.log"
  echo "== $1 $( ((status == 0)) && echo passed || echo FAILED) in $SECONDS s$where" | tee --append "$results/$1.log"
  return $status
}

if [[ ${1:-} == pack ]]; then
  pack "${2:-}"
  exit
fi
export PYTHONPATH=$build/python:$kit/python:$PWD/tests${PYTHONPATH:+:$PYTHONPATH}
export PATH=$build/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
if [[ ${1:-} == rehearse ]]; then
  shift
  (($# > 0)) || set -- run
  export SYMTRACE_CUDA_PATH=$build/lib/emulator
  # Emulation is slow, so a rehearsal has fewer models and more time.
  emulates=ON gpu=() models='*bert' limit=7200 where=", on the emulator"
else
  emulates=OFF gpu=(--gpu) models='*' limit=560 where=""
fi
[[ ${1:-} =~ ^(build|smoke|tests|bench|profile|run)$ ]] || { sed -n '2,4s/^# //p' "$0" >&2 && exit 2; }
capability=8.0
if [[ $emulates == OFF && $1 != build ]]; then
  capability=$(python3 -c 'import torch; print("%d.%d" % torch.cuda.get_device_capability())')
fi
target=(--target=cuda "--cuda-arch=sm_${capability/./}")
if [[ $1 != run ]]; then
  step "$@"
  exit
fi
step build
status=0
for each in smoke tests bench; do step $each || status=1; done
exit $status
