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
  fuzz [TARGET...]       fuzz the parsers, under ASan and UBSan
  sanitize               run the threads of a training under ASan, UBSan and TSan
  install PREFIX         install the binary, the plugins, the SDK and what they need
  package                write the same as an archive, and print its path
  exec CMD...            run a command inside the environment

Start with: ./x run pipelines/quickstart.toml
EOF
}

# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
# shellcheck source=scripts/build.sh
source "$root/scripts/build.sh"

command=${1:-help}
shift || true
case $command in
  run)
    enter_environment environment.yml
    compile_for_run "$@"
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
    compile trainyard_pch trainyard_host_pch own_code
    exec "$root/scripts/lint.sh" "$@"
    ;;
  bench)
    enter_environment environment.yml tests/environment.yml
    compile all tests
    cd "$root"
    exec python -m tests.bench "$@"
    ;;
  fuzz)
    enter_environment environment.yml tests/environment.yml
    compile_sanitized address fuzz
    cd "$root"
    exec python -m tests.fuzz "$@"
    ;;
  sanitize)
    enter_environment environment.yml tests/environment.yml
    cd "$root"
    for preset in address thread; do
      compile_sanitized $preset trainyard probes stack constant console csv safetensors adamw \
        idx flip normalize mlp cross_entropy accuracy cosine ema
      TRAINYARD_BUILD=$build-$preset python -m pytest tests/long/test_threads.py "$@"
    done
    ;;
  install)
    (($# == 1)) || fail "install takes one folder: ./x install PREFIX"
    enter_environment environment.yml
    compile all
    stage_package
    exec "$staged/install" "$1"
    ;;
  package)
    enter_environment environment.yml
    compile all
    stage_package
    tar -C "$(dirname "$staged")" --owner=0 --group=0 -czf "$staged.tar.gz" "$(basename "$staged")"
    echo "$staged.tar.gz"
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
