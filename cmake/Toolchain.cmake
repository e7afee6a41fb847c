# Compiler settings, and the one precompiled header that every target reuses.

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
add_library(trainyard_pch OBJECT "${PROJECT_BINARY_DIR}/pch.cpp")
target_link_libraries(trainyard_pch PRIVATE Trainyard::torch)
target_precompile_headers(trainyard_pch PRIVATE
  <torch/torch.h> <ATen/autocast_mode.h> <filesystem> <fstream> <future> <map> <set> <span>)

function(trainyard_use_pch target)
  target_precompile_headers(${target} REUSE_FROM trainyard_pch)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
endfunction()
