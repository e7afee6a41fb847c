#!/usr/bin/env bash
# The checkout's front door: creates the environment and builds when needed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
prefix=$root/.env
build=$root/build

usage() {
  cat <<'EOF'
usage: ./x COMMAND [ARGS...]

  run FILE... [OPTIONS]  train, as `trainyard run` does
  build                  build build/bin/trainyard and its plugins
  test [PYTEST ARGS]     run every test, or the ones that the arguments pick
  lint [--fix]           clang-format, clang-tidy, shellcheck, ruff and mypy
  bench [CASE...]        measure against PyTorch
  install PREFIX         install the binary, the plugins and the SDK
  exec CMD...            run a command inside the environment

Start with: ./x run pipelines/quickstart.toml
EOF
}

# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"

# Builds the given targets. Only work and failures are shown, and never on stdout.
compile() {
  if [[ ! -f $build/build.ninja || $prefix/.stamps -nt $build/build.ninja ]]; then
    cmake -S "$root" --preset "${TRAINYARD_PRESET:-default}" --log-level=NOTICE >&2
    touch "$build/build.ninja"
  fi
  ninja -C "$build" -j "${TRAINYARD_JOBS:-$(nproc)}" "$@" |
    sed -uE '/^ninja: (Entering|no work)|Re-checking globbed/d' >&2
}

command=${1:-help}
shift || true
case $command in
  run)
    enter_environment environment.yml
    compile all
    exec "$build/bin/trainyard" run "$@"
    ;;
  build)
    enter_environment environment.yml
    compile all
    ;;
  test)
    enter_environment environment.yml tests/environment.yml
    compile all tests
    cd "$root"
    if (($# == 0)); then
      "$build/tests/unit_tests" --gtest_brief=1
      set -- -n 2
    fi
    exec python -m pytest "$@"
    ;;
  lint)
    enter_environment environment.yml tests/environment.yml
    compile trainyard_pch
    exec "$root/scripts/lint.sh" "$@"
    ;;
  bench)
    enter_environment environment.yml tests/environment.yml
    compile all tests
    cd "$root"
    exec python -m tests.bench "$@"
    ;;
  install)
    (($# == 1)) || fail "install takes one folder: ./x install PREFIX"
    enter_environment environment.yml
    compile all
    exec cmake --install "$build" --prefix "$1"
    ;;
  exec)
    (($# > 0)) || fail "exec takes a command: ./x exec CMD..."
    enter_environment environment.yml
    PATH=$build/bin:$PATH exec "$@"
    ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    fail "unknown command '$command'"
    ;;
esac
