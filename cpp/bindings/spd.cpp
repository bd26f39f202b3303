#include "pyindex/spd.hpp"

#include <pybind11/eigen.h>

#include "arrays.hpp"
#include "pyindex/packed.hpp"

namespace pyindex::bindings {
namespace {

Stack<const double> squares(const Array<double> &array) {
  const auto stack = reading(array);
  require(stack.rows == stack.cols, "expected square matrices");
  return stack;
}

/// Call `kernel(inputs..., out, faults, threads)`, and return the results and the faults.
template <class Kernel, class... Inputs>
py::tuple with_faults(Kernel kernel, int threads, Stack<const double> first, Inputs... others) {
  require(((others.count == first.count && others.rows == first.rows) && ...), "shapes differ");
  Array<double> out({first.count, first.rows, first.cols});
  Array<std::uint8_t> faults(first.count);
  without_gil(kernel, first, others..., writing(out),
              reinterpret_cast<spd::Fault *>(faults.mutable_data()), threads);
  return py::make_tuple(out, faults);
}

} // namespace

void bind_spd(py::module_ &module) {
  py::enum_<spd::Fault>(module, "Fault", py::module_local())
      .value("none", spd::Fault::none)
      .value("not_finite", spd::Fault::not_finite)
      .value("not_symmetric", spd::Fault::not_symmetric)
      .value("indefinite", spd::Fault::indefinite)
      .value("zero", spd::Fault::zero)
      .value("overflow", spd::Fault::overflow)
      .value("ill_conditioned", spd::Fault::ill_conditioned);
  module.def("spd_log", [](const Array<double> &in, int threads) {
    return with_faults(spd::log, threads, squares(in));
  });
  module.def("spd_exp", [](const Array<double> &in, int threads) {
    return with_faults(spd::exp, threads, squares(in));
  });
  module.def("spd_product", [](const Array<double> &a, const Array<double> &b, int threads) {
    return with_faults(spd::product, threads, squares(a), squares(b));
  });
  module.def("spd_distance", [](const Array<double> &logs_a, const Array<double> &logs_b) {
    const auto a = squares(logs_a);
    const auto b = squares(logs_b);
    require(a.count == b.count && a.rows == b.rows, "shapes differ");
    return without_gil([&] {
      return Eigen::VectorXd::NullaryExpr(a.count,
                                          [&](Index i) { return spd::distance(a[i], b[i]); })
          .eval();
    });
  });
  module.def("spd_mean", [](const Array<double> &logs, const Array<double> &weights) {
    require(weights.size() == squares(logs).count, "expected a weight per matrix");
    return without_gil(spd::mean, squares(logs), weights.data());
  });
  module.def("pack", [](const Array<double> &matrices) {
    const auto in = squares(matrices);
    Array<float> out({in.count, packed_length(in.rows)});
    for (Index i = 0; i < in.count; ++i)
      pack(in[i], in.rows, out.mutable_data(i));
    return out;
  });
  module.def("unpack", [](const Array<float> &packed) {
    require(packed.ndim() == 2, "expected a packed matrix per row");
    const Index size = unpacked_size(packed.shape(1));
    require(packed_length(size) == packed.shape(1), "not the length of a packed matrix");
    Array<double> out({packed.shape(0), size, size});
    for (Index i = 0; i < packed.shape(0); ++i)
      unpack(packed.data(i), size, size, out.mutable_data(i));
    return out;
  });
}

} // namespace pyindex::bindings
