#!/usr/bin/env bash
# Packs the sources that tests/gpu/run.sh needs on a host without a network.
# Run it on Debian or Ubuntu, after `./x test` has filled .env/.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
prefix=$root/.env
out=$(realpath -m "${1:-$root/.tools/gpu-pack.tar.gz}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/pack/{include/boost,lib/cmake,python,src} "$work"/apt/{parts,lists/partial,cache}
pack=$work/pack

if [[ ! -x $prefix/bin/pytest ]]; then
  echo "pack.sh: .env/ lacks the test packages; run ./x test first" >&2
  exit 2
fi

# Libraries that work as headers alone, and a CMake package for each that is found as one.
cp -r "$prefix"/include/{CLI,fmt,hwy,nlohmann,spdlog,toml++,xxhash.h} "$pack/include"
for part in assert config core cstdint dll exception noncopyable predef throw_exception; do
  for path in "$prefix/include/boost/$part"{,.h,.hpp}; do
    [[ ! -e $path ]] || cp -r "$path" "$pack/include/boost"
  done
done
for entry in CLI11 nlohmann_json tomlplusplus spdlog:'SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY'; do
  IFS=: read -r name definitions <<<"$entry"
  mkdir "$pack/lib/cmake/$name"
  cat >"$pack/lib/cmake/$name/${name}Config.cmake" <<CMAKE
add_library($name::$name INTERFACE IMPORTED)
set_target_properties($name::$name PROPERTIES INTERFACE_COMPILE_DEFINITIONS "$definitions"
  INTERFACE_INCLUDE_DIRECTORIES "\${CMAKE_CURRENT_LIST_DIR}/../../../include")
CMAKE
done

# pytest and what it imports are plain Python.
for module in _pytest iniconfig packaging pluggy py.py pygments pytest; do
  cp -r "$prefix/lib/python3.11/site-packages/$module" "$pack/python"
done

# oneTBB and zlib come as the distribution's sources, through a package list of this script's own.
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
  [[ -f $file ]] || continue
  sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$work/apt/parts/${file##*/}"
done
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/apt/parts"
  -o "Dir::State::Lists=$work/apt/lists" -o "Dir::Cache=$work/apt/cache"
  -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update || echo "pack.sh: some package lists offer no sources" >&2
cd "$work"
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
"${apt[@]}" source --download-only "onetbb/$release" "zlib/$release"
for name in onetbb zlib; do
  mkdir "$pack/src/$name"
  tar -xf "$name"_*.orig.tar.*z* -C "$pack/src/$name" --strip-components=1
done
rm -r "$pack"/src/onetbb/{doc,examples,test}

mkdir -p "$(dirname "$out")"
tar -czf "$out" -C "$pack" --exclude=__pycache__ .
du -h "$out"
