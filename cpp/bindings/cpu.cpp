// A module of its own, so that no vector instruction is loaded before the choice is made.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace {

std::vector<std::string> supported_levels() {
  std::vector<std::string> levels{"baseline"};
#ifdef PYINDEX_X86_LEVELS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    levels.push_back("avx2");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512cd"))
      levels.push_back("avx512");
  }
#endif
  return levels;
}

} // namespace

PYBIND11_MODULE(_cpu, module) {
  module.def("supported_levels", supported_levels);
}
