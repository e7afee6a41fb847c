#!/usr/bin/env bash
# Prints each #include of the given files that points the wrong way, and fails if there is one.
set -uo pipefail
status=0

# core and plugins both depend on sdk, and never on each other.
! grep -HnE '#include *[<"](\.\./)*(core|plugins)/' "$@" || status=1

# Each of the host's folders includes only itself and those before it in this list.
later=(system config registry plan data dist graph store train cli tools library)
IFS='|'
! printf '%s\n' "$@" | grep -E '^core/.*/' | grep -vE "^core/(${later[*]})/" |
  sed 's/$/: add its folder to the list in scripts\/layering.sh/' | grep . || status=1
while ((${#later[@]} > 1)); do
  folder=${later[0]}
  later=("${later[@]:1}")
  ! grep -HnE "#include *[<\"](\.\./)*(${later[*]})/" "$@" | grep "^core/$folder/" || status=1
done
exit $status
