find_path(HWY_INCLUDE hwy/highway.h REQUIRED)
find_library(HWY_LIBRARY hwy)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(trainyard_layers STATIC ${sources})
add_library(Trainyard::layers ALIAS trainyard_layers)
target_include_directories(trainyard_layers
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>"
  PRIVATE src)
target_include_directories(trainyard_layers SYSTEM PRIVATE "${HWY_INCLUDE}")
target_link_libraries(trainyard_layers PUBLIC Trainyard::sdk)
set_target_properties(trainyard_layers PROPERTIES EXPORT_NAME layers)
trainyard_use_pch(trainyard_layers)
# Kernels see raw pointers only, and are compiled once per instruction set.
list(FILTER sources INCLUDE REGEX "_kernels")
set_source_files_properties(${sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(HWY_LIBRARY)
  target_link_libraries(trainyard_layers PRIVATE "${HWY_LIBRARY}")
else()
  message(NOTICE "Highway has headers but no library, so CPU kernels use the baseline instructions")
  set_source_files_properties(${sources} PROPERTIES COMPILE_DEFINITIONS HWY_COMPILE_ONLY_STATIC)
endif()
