# The C++ library on its own, installed as the CMake package `pyindex`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(PYINDEX_LEVEL baseline CACHE STRING "The instruction set: baseline, avx2 or avx512")
if(NOT PYINDEX_LEVEL MATCHES "^(baseline|avx2|avx512)$")
  message(FATAL_ERROR "PYINDEX_LEVEL=${PYINDEX_LEVEL}: expected baseline, avx2 or avx512.")
endif()
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Eigen3 3.4 REQUIRED NO_MODULE)

add_library(pyindex SHARED ${library_sources})
add_library(pyindex::pyindex ALIAS pyindex)
set_target_properties(pyindex PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(pyindex PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(pyindex PUBLIC Eigen3::Eigen PRIVATE Threads::Threads)
target_compile_features(pyindex PUBLIC cxx_std_20)
target_compile_options(pyindex PRIVATE ${flags_${PYINDEX_LEVEL}})

# A program may be compiled for another instruction set than the library. Both must then allocate
# matrices with one alignment, and the library must keep calling its own copies of Eigen's templates.
target_compile_definitions(pyindex PUBLIC EIGEN_MAX_ALIGN_BYTES=64)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(pyindex PRIVATE LINKER:-Bsymbolic-functions)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pyindex)
write_basic_package_version_file(pyindexConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS pyindex EXPORT pyindexTargets)
install(DIRECTORY cpp/include/pyindex TYPE INCLUDE)
install(EXPORT pyindexTargets NAMESPACE pyindex:: DESTINATION ${package_folder})
install(FILES cpp/cmake/pyindexConfig.cmake ${PROJECT_BINARY_DIR}/pyindexConfigVersion.cmake
        DESTINATION ${package_folder})
