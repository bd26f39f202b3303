// Compiled once per instruction set, under the name in PYINDEX_MODULE.
#include "arrays.hpp"

PYBIND11_MODULE(PYINDEX_MODULE, module) {
  using namespace pyindex::bindings;
  bind_spd(module);
  bind_grassmann(module);
  bind_lie_lpp(module);
  bind_descriptor(module);
  bind_matching(module);
  bind_sequences(module);
}
