#!/usr/bin/env bash
# Every linter, over the whole checkout or the given files. `./x lint` runs it in the environment.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 2

fix=false
if [[ ${1:-} == --fix ]]; then
  fix=true
  shift
fi
chosen=("${@:-.}")
failed=()

# The chosen files whose names match an extended regular expression.
files() {
  git ls-files --cached --others --exclude-standard --deduplicate -- "${chosen[@]}" |
    grep -vE '^tests/releases/[0-9]' | grep -E "$1" |
    while read -r file; do [[ ! -f $file ]] || echo "$file"; done
}

# check PATTERN COMMAND...: runs the command on those files, if there are any.
check() {
  local names
  mapfile -t names < <(files "$1")
  ((${#names[@]} == 0)) || "${@:2}" "${names[@]}" && return
  failed+=("$2")
  return 1
}

clang_tidy() {
  python scripts/compile_checks.py tidy "$@"
}

cpp='\.(cpp|hpp|cuh)$'
if $fix; then
  check "$cpp" clang-format -i
  check '\.py$' ruff check --quiet --fix-only
  check '\.py$' ruff format --quiet
else
  check "$cpp" clang-format --dry-run --Werror
  check "^(core|plugins|sdk)/.*$cpp" scripts/layering.sh
  check '^x$|^tests/gpu/kit/(run|trainyard)$|^\.ci/run$|\.(sh|sbatch)$' shellcheck --external-sources
  check '\.py$' ruff check --quiet
  check '\.py$' ruff format --quiet --check
  # With an empty cache mypy takes minutes on one core, so clang-tidy has the others meanwhile.
  check '^(plugins|scripts|tests/bench|tests/gpu/kit)/.*\.py$' mypy --no-error-summary \
    --cache-dir "$TRAINYARD_CHECK_CACHE/mypy" &
  typing=$!
  check '\.cpp$' clang_tidy
  wait $typing || failed+=(mypy)
fi

if ((${#failed[@]} > 0)); then
  echo "lint: ${failed[*]} failed; ./x lint --fix mends the formatting" >&2
  exit 1
fi
