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

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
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
