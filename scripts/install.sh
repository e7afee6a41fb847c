#!/usr/bin/env bash
# A package's `install PREFIX`: makes PREFIX a conda environment with the libraries and the compiler,
# and copies Trainyard into it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
prefix=$(realpath -m "${1:-.}")
# shellcheck source=scripts/environment.sh
source "$root/environment.sh"

[[ $# == 1 && $1 != -* ]] || fail "install takes one folder: install PREFIX"
if [[ -e $prefix && ! -f $prefix/share/trainyard/LICENSE ]]; then
  rmdir "$prefix" 2>/dev/null ||
    fail "$prefix holds something else; name a new folder, or an earlier installation"
fi
install_packages "$root/environment.yml" "$root/environment.yml"
rm -rf "$prefix"/{lib,share,include}/trainyard
cp -a --remove-destination "$root/files/." "$prefix"
echo "x: installed; to use it: export PATH='$prefix/bin':\"\$PATH\"" >&2
