#!/usr/bin/env bash
# keep.sh VERSION: copies what a release promises to keep working. Never edit such a copy.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
kept=$root/tests/releases/${1:?give the version}
mkdir "$kept"
cd "$root"
git ls-files sdk/include 'sdk/template/*.cpp' '*.toml' | grep -E '^(sdk|configs|pipelines)/' |
  xargs cp --parents -t "$kept"
cp tests/releases/tiny.toml "$kept"
./x exec python -m tests.releases.keys >"$kept/keys.json"

# A run that ended at step 4, and what it logs when it is made longer.
cd "$kept"
"$root/build/bin/trainyard" run tiny.toml >/dev/null
rm runs/tiny runs/tiny-*/{report.html,lock}
scratch=$(mktemp -d)
cp -r runs/tiny-* "$scratch/run"
(cd "$scratch" && "$root/build/bin/trainyard" resume run --set run.steps=8 >/dev/null)
mv "$scratch/run/metrics.jsonl" resumed.jsonl
rm -r "$scratch"
