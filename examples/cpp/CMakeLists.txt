cmake_minimum_required(VERSION 3.20)
project(geometry LANGUAGES CXX)

find_package(pyindex 0.1 REQUIRED)

add_executable(geometry geometry.cpp)
target_link_libraries(geometry PRIVATE pyindex::pyindex)
