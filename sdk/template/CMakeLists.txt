cmake_minimum_required(VERSION 3.25)
project(my_stage CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Trainyard REQUIRED)
trainyard_add_plugin(my_stage my_stage.cpp)

enable_testing()
add_test(NAME kit COMMAND Trainyard::trainyard test-plugin $<TARGET_FILE:my_stage>)
