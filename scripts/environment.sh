# shellcheck shell=bash
# Creates and enters the conda environment. Sourced by ./x and by install.sh, which set these:
: "${root:?}" "${prefix:?}"

micromamba_release=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
# The solver picks a CUDA LibTorch only if it sees a driver, and a login node has none.
assumed_cuda=12.9

fail() {
  echo "x: $*" >&2
  exit 2
}

fetch_micromamba() {
  local target=$1 url=${TRAINYARD_MICROMAMBA_URL:-$micromamba_release/micromamba-linux-64} actual
  echo "x: no micromamba, mamba or conda on PATH; fetching $url" >&2
  mkdir -p "$(dirname "$target")"
  if command -v curl >/dev/null; then
    curl -fsSL --retry 2 -o "$target.part" "$url"
  else
    wget -q -O "$target.part" "$url"
  fi || fail "could not download $url; install micromamba, mamba or conda and try again"
  actual=$(sha256sum "$target.part")
  if [[ ${actual%% *} != "$micromamba_sha256" ]]; then
    rm -f "$target.part"
    fail "$url has checksum ${actual%% *}, not $micromamba_sha256; it was not run"
  fi
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

# cpu or cuda. It is chosen once, since a login node and its GPU nodes share a checkout.
torch_flavour() {
  local flavour=${TRAINYARD_TORCH:-}
  if [[ -f $prefix/.torch ]]; then
    [[ -z $flavour || $flavour == "$(<"$prefix/.torch")" ]] ||
      fail "TRAINYARD_TORCH is $flavour, but .env has the other LibTorch; remove .env and build"
    flavour=$(<"$prefix/.torch")
  elif [[ -z $flavour ]]; then
    flavour=cuda
    if ! nvidia-smi -L >/dev/null 2>&1; then
      flavour=cpu
      echo "x: this machine has no GPU, so it gets the LibTorch for CPUs. If your jobs will run on" \
        "GPUs elsewhere, remove .env and start again with TRAINYARD_TORCH=cuda" >&2
    fi
  fi
  [[ $flavour == cpu || $flavour == cuda ]] || fail "TRAINYARD_TORCH is '$flavour'; use cpu or cuda"
  echo "$flavour"
}

# An environment file, as this machine needs it. For CUDA the solver takes the newest LibTorch that
# the driver can run.
tailored() {
  local line
  while IFS= read -r line; do
    if [[ $flavour == cuda && $line == *torch=*=cpu* ]]; then
      echo "${line%%=*} >=2.10 cuda*"
    else
      echo "$line"
    fi
    if [[ $line == *libtorch=* && ($flavour == cuda || -n ${TRAINYARD_NCCL:-}) ]]; then
      printf '  - %s\n' nccl cuda-cudart-dev cuda-crt-dev_linux-64
    fi
  done <"$1"
}

package_manager() {
  type -P micromamba || type -P mamba || type -P conda && return
  [[ -x $root/.tools/micromamba ]] || fetch_micromamba "$root/.tools/micromamba"
  echo "$root/.tools/micromamba"
}

# install_packages NAME FILE: adds the packages of one environment file.
install_packages() {
  local file=$2 tool
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "Trainyard needs Linux on x86-64, not $(uname -sm)"
  tool=$(package_manager) || exit
  if grep -q 'torch.*cuda' "$file" && ! nvidia-smi -L >/dev/null 2>&1; then
    export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-$assumed_cuda}
  fi
  echo "x: installing the packages of $1 into $prefix" >&2
  if [[ ! -d $prefix/conda-meta ]]; then
    "$tool" env create -q -y -p "$prefix" -f "$file"
  elif [[ $tool == *micromamba ]]; then
    "$tool" install -q -y -p "$prefix" -f "$file"
  else
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env update -q -p "$prefix" -f "$file"
  fi >&2
}

# Installs each of the given files that changed since it was last installed, and activates.
enter_environment() {
  local file stamp flavour
  flavour=$(torch_flavour)
  for file in "$@"; do
    stamp=$(tailored "$root/$file" | sha256sum)
    if ! grep -qsxF "$stamp" "$prefix/.stamps"; then
      mkdir -p "$root/.tools"
      tailored "$root/$file" >"$root/.tools/environment.yml"
      install_packages "$file ($flavour)" "$root/.tools/environment.yml"
      echo "$flavour" >"$prefix/.torch"
      echo "$stamp" >>"$prefix/.stamps"
    fi
  done
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
  export CMAKE_PREFIX_PATH=$root/build:$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CXX=$prefix/bin/clang++
}
