#!/usr/bin/env bash
# Builds with GCC against PyTorch's wheel, then runs the GPU tests and the benchmark. It needs no
# network: only python3 with that wheel, CUDA's headers, GCC, CMake and the file from pack.sh.
#
# usage: tests/gpu/run.sh [--rehearse] [PACK]      --rehearse runs it all on the CPU
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

device=cuda
if [[ ${1:-} == --rehearse ]]; then
  device=cpu
  shift
fi
pack=${1:-.tools/gpu-pack.tar.gz}
build=$PWD/build-gpu
deps=$build/deps
export CMAKE_BUILD_PARALLEL_LEVEL=${TRAINYARD_JOBS:-$(nproc)} CC=gcc CXX=g++
unset CONDA_PREFIX CMAKE_PREFIX_PATH

fail() {
  echo "run.sh: $*" >&2
  exit 2
}

# Shows a step's time, and its output only if it fails.
step() {
  local start=$SECONDS
  "${@:2}" >"$build/step.log" 2>&1 || fail "$1 failed: $(tail -n 60 "$build/step.log")"
  echo "$1: $((SECONDS - start)) s"
}

build_tbb() {
  cmake -S "$deps/src/onetbb" -B "$build/tbb" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$deps" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DTBB_TEST=OFF -DTBB_STRICT=OFF -DTBBMALLOC_BUILD=OFF -DTBB_ENABLE_IPO=OFF \
    -DTBB_DISABLE_HWLOC_AUTOMATIC_SEARCH=ON && cmake --build "$build/tbb" --target install
}

build_zlib() (
  cd "$deps/src/zlib" && ./configure --prefix="$deps" && make -j install
)

[[ -f $pack ]] || fail "$pack does not exist; make it with tests/gpu/pack.sh"
torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").origin)') ||
  fail "python3 has no torch; install PyTorch's wheel"
[[ $device == cpu ]] || nvidia-smi -L || fail "there is no GPU; --rehearse runs on the CPU"

mkdir -p "$deps"
tar -xzf "$pack" -C "$deps"
step oneTBB build_tbb
step zlib build_zlib
step configure cmake -S . -B "$build" -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_PREFIX_PATH="$deps;${torch%/*}" -DTRAINYARD_TORCH_ROOT="${torch%/*}"
step build cmake --build "$build" --target all probes -- -k
cp -a "$deps"/lib/lib{tbb,z}.so* "$build/lib"  # CMake gives no run path to a folder inside the build.

export PYTHONPATH=$deps/python TRAINYARD_BUILD=$build TRAINYARD_DEVICE=$device
export FASHION_MNIST=${FASHION_MNIST:-$PWD/pipelines/data/fashion-mnist}
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q -ra --tb=short \
  -o addopts=--import-mode=importlib tests/gpu/test_*.py  # The usual options need pytest-xdist.
python3 -m tests.bench convnet
for model in vit64 vit192 experts llama dit phileo textbind janus; do
  python3 -m tests.bench $model || echo "$model is not measured; it may need timm, transformers or a plugin"
done
echo "all: $SECONDS s"
