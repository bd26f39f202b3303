#include "pyindex/grassmann.hpp"

#include <pybind11/eigen.h>

#include "arrays.hpp"

namespace pyindex::bindings {
namespace {

using grassmann::Basis;
using grassmann::Metric;

void require_one_space(Basis a, Basis b) {
  require(a.rows() == b.rows() && a.size() > 0 && b.size() > 0, "expected bases of one space");
}

} // namespace

void bind_grassmann(py::module_ &module) {
  py::enum_<Metric>(module, "Metric", py::module_local())
      .value("arc", Metric::arc)
      .value("projection", Metric::projection)
      .value("binet-cauchy", Metric::binet_cauchy);
  module.def("principal_angles", [](Basis a, Basis b) {
    require_one_space(a, b);
    return without_gil(grassmann::principal_angles, a, b);
  });
  module.def("grassmann_distance", [](Basis a, Basis b, Metric metric) {
    require_one_space(a, b);
    return without_gil(grassmann::distance, a, b, metric);
  });
  module.def("grassmann_pairwise", [](const Array<double> &a, const Array<double> &b, Metric metric,
                                      int threads) {
    require(reading(a).rows == reading(b).rows && a.size() > 0 && b.size() > 0,
            "expected bases of one space");
    return without_gil(grassmann::pairwise_distances, reading(a), reading(b), metric, threads);
  });
  module.def("grassmann_merge", [](Basis a, Basis b, double share_of_a) {
    require_one_space(a, b);
    require(a.cols() == b.cols(), "expected subspaces of one dimension");
    return without_gil(grassmann::merge, a, b, share_of_a);
  });
}

} // namespace pyindex::bindings
