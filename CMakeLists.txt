cmake_minimum_required(VERSION 3.20)
project(pyindex VERSION 0.1.0 LANGUAGES CXX)

# scikit-build-core defines SKBUILD, so pip builds the modules and plain CMake builds the library.
if(SKBUILD)
  set(PYINDEX_PYTHON ON CACHE BOOL "")
endif()
option(PYINDEX_PYTHON "Build the Python modules instead of the C++ library" OFF)
option(PYINDEX_WERROR "Treat compiler warnings as errors" OFF)
set(PYINDEX_SANITIZE "" CACHE STRING "Build only this level, with AddressSanitizer and UBSan")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)

add_compile_options(-Wall -Wextra -fno-math-errno $<$<BOOL:${PYINDEX_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports its own AVX-512 headers (GCC bug 105593).
  add_compile_options(-Wno-maybe-uninitialized -Wno-uninitialized)
endif()
if(PYINDEX_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB library_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
set_source_files_properties(cpp/src/svd.cpp PROPERTIES COMPILE_OPTIONS -O1)

set(flags_avx2 -march=x86-64-v3)
set(flags_avx512 -march=x86-64-v4 -mprefer-vector-width=512)

if(PYINDEX_PYTHON)
  include(cpp/cmake/python.cmake)
else()
  include(cpp/cmake/library.cmake)
endif()
