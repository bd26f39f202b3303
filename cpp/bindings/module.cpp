// Compiled once per instruction set, under the name in PYINDEX_MODULE.
#include "arrays.hpp"

PYBIND11_MODULE(PYINDEX_MODULE, module) {
  using namespace pyindex::bindings;
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown)
        std::rethrow_exception(thrown);
    } catch (const pyindex::NoConvergence &error) {
      pybind11::set_error(pybind11::module_::import("pyindex.errors").attr("InputError"),
                          error.what());
    }
  });
  bind_spd(module);
  bind_grassmann(module);
  bind_lie_lpp(module);
  bind_descriptor(module);
  bind_matching(module);
  bind_sequences(module);
}
