# Compiler settings, and the precompiled headers that targets reuse.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)  # The build folder is laid out as an installation is.

# -fPIC for executables too: a precompiled header serves only targets with its own flags.
add_compile_options(-fPIC -pthread -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
endif()

# Checkouts share ccache's objects: paths count from the checkout, and a file is known by the headers
# that it includes. A precompiled header holds absolute paths, so each checkout compiles its own, and
# the fixed .sum file beside it keeps its bytes out of the comparison.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(ccache_here env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      CCACHE_DEPEND=1 CCACHE_COMPILERCHECK=content)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ccache_here} "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
      CCACHE_NOHASHDIR=1 "${CCACHE}")
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")  # GCC does not list a precompiled header's own headers.
    list(INSERT CMAKE_CXX_COMPILER_LAUNCHER 1 CCACHE_PCH_EXTSUM=1)
  endif()
endif()

include(sdk/cmake/TrainyardTorch.cmake)
include(sdk/cmake/TrainyardPlugin.cmake)

file(CONFIGURE OUTPUT pch.cpp CONTENT "")

# trainyard_add_pch(NAME HEADER...) precompiles LibTorch and these. <torch/torch.h> stays out: every
# file would instantiate the virtual functions of all its modules, which doubles the build's time.
function(trainyard_add_pch name)
  add_library(${name} OBJECT "${PROJECT_BINARY_DIR}/pch.cpp")
  target_link_libraries(${name} PRIVATE Trainyard::torch)
  target_precompile_headers(${name} PRIVATE
    <ATen/ATen.h> <ATen/Parallel.h> <ATen/autocast_mode.h> <torch/csrc/autograd/custom_function.h>
    <torch/nn/module.h> <filesystem> <fstream> <future> <map> <regex> <set> <span> ${ARGN})
  if(ccache_here)
    set_property(TARGET ${name} PROPERTY CXX_COMPILER_LAUNCHER ${ccache_here} "${CCACHE}")
    file(CONFIGURE OUTPUT CMakeFiles/${name}.dir/cmake_pch.hxx.pch.sum CONTENT "${name}")
  endif()
endfunction()
trainyard_add_pch(trainyard_pch)

# A target that links the host gets the host's, so call this after linking.
function(trainyard_use_pch target)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  if(target STREQUAL "trainyard_host" OR "trainyard_host" IN_LIST libraries)
    target_precompile_headers(${target} REUSE_FROM trainyard_host_pch)
  else()
    target_precompile_headers(${target} REUSE_FROM trainyard_pch)
  endif()
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
endfunction()
