# The simulated GPU, and the stand-in for NCCL. Each has the name of the library that it replaces.
if(EXISTS "${TRAINYARD_TORCH_ROOT}/lib/libtorch_cuda.so")
  return()
endif()

trainyard_add_plugin(planted planted/planted.cpp planted/captured.cpp)
target_link_libraries(planted PRIVATE Trainyard::layers)
trainyard_use_pch(planted)
add_dependencies(tests planted)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/sim")

# The kernels' own source on the CPU. The form with AddressSanitizer is preloaded over the other.
foreach(variant emulator emulator_asan)
  add_library(${variant} SHARED emulator/kernels.cpp emulator/threads.cpp)
  target_include_directories(${variant} PRIVATE "${PROJECT_SOURCE_DIR}/sdk")
  target_compile_options(${variant} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
endforeach()
target_compile_options(emulator_asan PRIVATE -O1 -fsanitize=address)
target_compile_definitions(emulator_asan PRIVATE TRAINYARD_WITH_ASAN)
add_dependencies(tests emulator_asan)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(simulated_cuda SHARED ${sources})
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../../lib")
target_link_libraries(simulated_cuda PUBLIC Trainyard::sdk ${CMAKE_DL_LIBS} PRIVATE emulator)
trainyard_use_pch(simulated_cuda)
add_custom_target(simulator DEPENDS simulated_cuda)
add_dependencies(tests simulator)

if(TARGET found::nccl)
  add_library(simulated_nccl SHARED nccl/nccl.cpp)
  set_target_properties(simulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../../lib")
  target_include_directories(simulated_nccl SYSTEM PRIVATE
    "$<TARGET_PROPERTY:found::nccl,INTERFACE_INCLUDE_DIRECTORIES>")
  target_link_libraries(simulated_nccl PRIVATE simulated_cuda rt)
  trainyard_use_pch(simulated_nccl)
  add_dependencies(simulator simulated_nccl)
endif()
