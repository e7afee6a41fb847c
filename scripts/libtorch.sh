# shellcheck shell=bash
# Builds against the LibTorch versions that GPU users get: 2.10 from conda-forge, and 2.11 from
# PyTorch's wheel. Neither needs a GPU. Sourced by ./x, which sets these:
: "${root:?}" "${prefix:?}" "${build:?}" "${TRAINYARD_CHECK_CACHE:?}" "${assumed_cuda:?}"

other_versions=(2.10 2.11)
wheel_requirement=torch==2.11.0

# Switches $prefix and $build to an environment and a build folder for that version.
# shellcheck disable=SC2034  # compile reads configure_options.
enter_other_libtorch() {
  local file=.tools/libtorch-$1.yml torch
  prefix=$root/.tools/libtorch-$1
  build=$root/build-$1
  mkdir -p "$root/.tools"
  case $1 in
    2.10)
      flavour=cuda tailored "$root/environment.yml" | sed 's/>=2.10/2.10/' >"$root/$file"
      configure_options=(-DTRAINYARD_TORCH_ROOT="$prefix")
      ;;
    2.11)
      grep -v 'libtorch=' "$root/environment.yml" >"$root/$file"
      printf '  - %s\n' llvm-openmp cuda-cudart-dev cuda-crt-dev_linux-64 cuda-version=13.0 pip \
        "pip: [$wheel_requirement]" >>"$root/$file"
      torch=$prefix/lib/python3.11/site-packages/torch
      export LD_LIBRARY_PATH=$torch/lib
      configure_options=(-DTRAINYARD_TORCH_ROOT="$torch"
        -DCUDA_RUNTIME_INCLUDE="$prefix/targets/x86_64-linux/include")
      ;;
    *) fail "there is no LibTorch '$1' to build against; choose from: ${other_versions[*]}" ;;
  esac
  TRAINYARD_TORCH=cpu TRAINYARD_NCCL='' enter_environment "$file"
  export CMAKE_PREFIX_PATH=$prefix
}

# Builds every plugin against that version, and trains a few steps on the CPU with the result.
build_against() (
  enter_other_libtorch "$1"
  TRAINYARD_PRESET=ci compile all
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  "$build/bin/trainyard" --version
  "$build/bin/trainyard" plugins nccl >/dev/null
  "$build/bin/trainyard" run "$root/pipelines/quickstart.toml" \
    --set "run={steps=20,device='cpu',dir='$folder/run'}" >/dev/null
)

# Prints a folder that holds that version's headers. They are downloaded once for each user.
headers_of() {
  local folder=$TRAINYARD_CHECK_CACHE/libtorch-$1
  local download=$folder-download
  if [[ ! -d $folder ]]; then
    rm -rf "$download"
    if [[ $1 == 2.10 ]]; then
      CONDA_OVERRIDE_CUDA=$assumed_cuda "$(package_manager)" create -q -y --no-deps -p "$download" \
        -c conda-forge --override-channels 'libtorch=2.10=cuda*' >&2
      mv "$download/include" "$folder"
    else
      python -m pip install -q --no-deps --no-compile --target "$download" "$wheel_requirement" >&2
      mv "$download/torch/include" "$folder"
    fi
    rm -rf "$download"
  fi
  echo "$folder"
}
