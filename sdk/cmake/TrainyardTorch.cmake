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

# Older LibTorch declares const_data_ptr with a template parameter that clang, from version 18 on,
# puts into the symbol's name. GCC, which built the library, does not.
file(STRINGS "${TRAINYARD_TORCH_INCLUDE}/ATen/core/TensorBase.h" trainyard_named_differently
  REGEX "enable_if_t<!std::is_const_v<T>, int>")
if(trainyard_named_differently AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
   AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  target_compile_options(Trainyard::torch INTERFACE -fclang-abi-compat=17)
endif()
