set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# Components that let tests watch and upset the host.
file(GLOB sources CONFIGURE_DEPENDS plugins/probes/*.cpp)
trainyard_add_plugin(probes ${sources} "${PROJECT_SOURCE_DIR}/plugins/communicators/nccl/rendezvous.cpp")
target_include_directories(probes PRIVATE "${PROJECT_SOURCE_DIR}/plugins/communicators/nccl")
trainyard_use_pch(probes)

# One source under several ABI tags.
add_custom_target(tests DEPENDS probes)
foreach(variant MATCHING OTHER_MAJOR NEWER_MINOR OTHER_TORCH)
  string(TOLOWER ${variant} name)
  trainyard_add_plugin(${name} plugins/tagged.cpp)
  target_compile_definitions(${name} PRIVATE ${variant})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/abi")
  trainyard_use_pch(${name})
  add_dependencies(tests ${name})
endforeach()

trainyard_add_plugin(faulty kit/faulty.cpp)
set_target_properties(faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/kit")
trainyard_use_pch(faulty)
add_dependencies(tests faulty)

find_package(GTest CONFIG QUIET)
if(NOT GTest_FOUND)
  return()
endif()

# One executable, since loading LibTorch takes longer than most tests.
file(GLOB sources CONFIGURE_DEPENDS core/*.cpp sdk/*.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE trainyard_host Trainyard::layers GTest::gtest_main GTest::gmock)
trainyard_use_pch(unit_tests)
add_dependencies(tests unit_tests)
