# shellcheck shell=bash
# Builds and packages, inside the environment. Sourced by ./x, which sets these:
: "${root:?}" "${prefix:?}" "${build:?}"

configure_options=()

# Builds the given targets. Only work and failures are shown, and never on stdout.
compile() {
  if [[ ! -f $build/build.ninja || $prefix/.stamps -nt $build/build.ninja ]]; then
    cmake -S "$root" -B "$build" --preset "${TRAINYARD_PRESET:-default}" --log-level=NOTICE \
      "${configure_options[@]}" >&2
    touch "$build/build.ninja" "$build/.partial"
  fi
  ninja -C "$build" -j "${TRAINYARD_JOBS:-$(nproc)}" "$@" |
    sed -uE '/^ninja: (Entering|no work)|Re-checking globbed/d' >&2
  [[ $1 != all ]] || rm -f "$build/.partial"
}

# compile_sanitized PRESET TARGET...: the same in build-PRESET.
compile_sanitized() {
  build=$build-$1 TRAINYARD_PRESET=$1 compile "${@:2}"
}

# The plugins that offer the components which the pipeline of ARGS names and the build lacks.
missing_plugins() {
  { "$build/bin/trainyard" check --missing "$@" 2>/dev/null || true; } |
    while read -r kind name; do echo "TRAINYARD_EXPORT($kind, $name,"; done |
    { grep -rlFf - "$root/plugins" || true; } | sed -E 's|.*/([^/]+)/[^/]+$|\1|' | sort -u
}

# Until all has been built once, builds only what `trainyard run ARGS` needs.
compile_for_run() {
  local checked=() plugins=() file
  if [[ -f $build/build.ninja && ! -f $build/.partial ]]; then
    compile all
    return
  fi
  while (($# > 0)); do
    case $1 in
      --ranks) shift ;;
      --ranks=* | --allow-changed-data | --restart | --json) ;;
      *) checked+=("$1") ;;
    esac
    shift || true
  done
  for file in "$build"/lib/trainyard/plugins/*.so; do
    [[ ! -f $file ]] || plugins+=("$(basename "$file" .so)")
  done
  compile essentials "${plugins[@]}"
  while mapfile -t plugins < <(missing_plugins "${checked[@]}") && ((${#plugins[@]} > 0)); do
    [[ ! -f $build/lib/trainyard/plugins/${plugins[0]}.so ]] || break
    compile "${plugins[@]}"
  done
}

# environment.yml, with each package at the version and build that was linked against.
pinned_environment() {
  local name record
  sed -n '/^name:/,/^dependencies:/p' "$root/environment.yml"
  for name in $(flavour=$(torch_flavour) tailored "$root/environment.yml" |
    sed -nE '/^dependencies:/,$ s/^  - ([a-z0-9_-]+).*/\1/p'); do
    for record in "$prefix/conda-meta/$name"-*.json; do
      [[ $(basename "$record" .json) =~ ^$name-([^-]+)-([^-]+)$ ]] || continue
      echo "  - $name=${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
    done
  done
}

# Lays the package out in the folder $staged.
stage_package() {
  local version
  version=$("$build/bin/trainyard" --version | sed -E 's/trainyard ([^,]+),.*/\1/')
  staged=$build/package/trainyard-$version-linux-x86_64-$(torch_flavour)
  rm -rf "$staged"
  cmake --install "$build" --prefix "$staged/files" >/dev/null
  pinned_environment >"$staged/environment.yml"
  cp "$root/scripts/environment.sh" "$root/LICENSE" "$staged"
  cp "$root/scripts/install.sh" "$staged/install"
}
