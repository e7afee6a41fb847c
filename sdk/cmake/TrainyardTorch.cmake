# Defines Trainyard::torch, from a conda environment, a LibTorch archive or PyTorch's wheel on
# CMAKE_PREFIX_PATH. LibTorch's own package is passed over: it wants a CUDA compiler and
# protobuf's headers, and neither is needed to call ATen.
if(TARGET Trainyard::torch)
  return()
endif()

find_path(TRAINYARD_TORCH_INCLUDE ATen/ATen.h HINTS "${TRAINYARD_TORCH_ROOT}/include" REQUIRED)
get_filename_component(TRAINYARD_TORCH_ROOT "${TRAINYARD_TORCH_INCLUDE}" DIRECTORY)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(Trainyard::torch INTERFACE IMPORTED GLOBAL)
target_compile_features(Trainyard::torch INTERFACE cxx_std_20)
target_include_directories(Trainyard::torch INTERFACE
  "${TRAINYARD_TORCH_INCLUDE}" "${TRAINYARD_TORCH_INCLUDE}/torch/csrc/api/include")
# at::parallel_for is inline, and runs on one thread unless its caller is built with OpenMP.
target_link_libraries(Trainyard::torch INTERFACE
  "${TRAINYARD_TORCH_ROOT}/lib/libtorch_cpu.so" "${TRAINYARD_TORCH_ROOT}/lib/libc10.so"
  OpenMP::OpenMP_CXX)
