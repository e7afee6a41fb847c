# Kernels are the files named *_kernels.cpp. They see raw pointers only, and Highway compiles them
# once for each instruction set.

find_path(HWY_INCLUDE hwy/highway.h REQUIRED)
find_library(HWY_LIBRARY hwy)
if(NOT HWY_LIBRARY)
  message(NOTICE "Highway has headers but no library, so CPU kernels use the baseline instructions")
endif()

function(trainyard_use_highway target)
  get_target_property(kernels ${target} SOURCES)
  list(FILTER kernels INCLUDE REGEX "_kernels.cpp$")
  if(NOT kernels)
    return()
  endif()
  target_include_directories(${target} SYSTEM PRIVATE "${HWY_INCLUDE}")
  if(HWY_LIBRARY)
    target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:${HWY_LIBRARY}>")
    # AVX-512, AVX2 and the baseline. Each further target costs build time and gains nothing here.
    set(targets "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
  else()
    set(targets HWY_COMPILE_ONLY_STATIC)
  endif()
  foreach(kernel IN LISTS kernels)
    get_filename_component(folder "${kernel}" DIRECTORY)
    set_source_files_properties("${kernel}" PROPERTIES
      SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS "${targets}" INCLUDE_DIRECTORIES "${folder}")
  endforeach()
endfunction()
