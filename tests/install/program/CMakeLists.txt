cmake_minimum_required(VERSION 3.25)
project(program CXX)

find_package(Trainyard REQUIRED)
add_executable(program program.cpp)
target_link_libraries(program PRIVATE Trainyard::runtime)

trainyard_add_plugin(layered layered.cpp)
target_link_libraries(layered PRIVATE Trainyard::layers)
