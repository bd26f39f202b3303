# The extension modules of the Python package.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Eigen comes as a Python build requirement, in a folder that CMake does not search.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; print(m.distribution('cmeel-eigen').locate_file('cmeel.prefix'))"
  OUTPUT_VARIABLE eigen_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(Eigen3 REQUIRED NO_MODULE HINTS "${eigen_prefix}")

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/(cpu|motion).cpp$")

# One library and module per instruction set: in a shared one, Eigen's weak symbols would let
# vector code into the baseline path.
function(add_level level)
  add_library(pyindex_${level} STATIC ${library_sources})
  target_include_directories(pyindex_${level} PUBLIC cpp/include)
  target_link_libraries(pyindex_${level} PUBLIC Eigen3::Eigen Threads::Threads)
  target_compile_options(pyindex_${level} PUBLIC ${ARGN})
  target_compile_definitions(pyindex_${level} PUBLIC PYINDEX_IN_PYTHON_MODULE)

  pybind11_add_module(_${level} NO_EXTRAS ${binding_sources})
  target_link_libraries(_${level} PRIVATE pyindex_${level})
  target_compile_definitions(_${level} PRIVATE PYINDEX_MODULE=_${level})
  target_compile_options(_${level} PRIVATE -O1) # Glue: quick to compile, and never the hot spot.
  set_target_properties(_${level} PROPERTIES UNITY_BUILD ON)
  install(TARGETS _${level} DESTINATION pyindex/kernels)
endfunction()

pybind11_add_module(_cpu NO_EXTRAS cpp/bindings/cpu.cpp)
install(TARGETS _cpu DESTINATION pyindex/kernels)

pybind11_add_module(_motion NO_EXTRAS cpp/bindings/motion.cpp cpp/src/motion.cpp)
target_include_directories(_motion PRIVATE cpp/include)
install(TARGETS _motion DESTINATION pyindex/kernels)

set(levels baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(_cpu PRIVATE PYINDEX_X86_LEVELS)
  list(APPEND levels avx2 avx512)
endif()
if(PYINDEX_SANITIZE)
  set(levels ${PYINDEX_SANITIZE})
endif()
foreach(level IN LISTS levels)
  add_level(${level} ${flags_${level}})
endforeach()
