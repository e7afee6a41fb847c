# A plugin project as its author would write it; the tests build a copy outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(focal CXX)
find_package(Trainyard REQUIRED)
trainyard_add_plugin(focal focal.cpp)
