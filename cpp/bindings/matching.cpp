#include "pyindex/matching.hpp"

#include <pybind11/eigen.h>

#include "arrays.hpp"

namespace pyindex::bindings {
namespace {

using Ids = Array<std::int64_t>;

template <class Scalar> Eigen::Map<const RowMajor<Scalar>> table(const Array<Scalar> &array) {
  require(array.ndim() == 2, "expected a row per vector");
  return {array.data(), array.shape(0), array.shape(1)};
}

void require_candidates(Vectors probes, Vectors vectors, Indices candidates, Index limit) {
  require(probes.cols() == vectors.cols() && probes.rows() == candidates.rows(), "shapes differ");
  require(candidates.size() == 0 || candidates.maxCoeff() < limit, "no such candidate");
}

} // namespace

void bind_matching(py::module_ &module) {
  module.def("score_rows", [](const Array<float> &probes, const Array<float> &vectors,
                              const Ids &candidates, int threads) {
    require_candidates(table(probes), table(vectors), table(candidates), vectors.shape(0));
    return without_gil(score_rows, table(probes), table(vectors), table(candidates), threads);
  });
  // Checking every member would cost more than the scoring: `Roster` builds them, and is trusted.
  module.def("score_groups", [](const Array<float> &probes, const Array<float> &vectors,
                                const Ids &members, const Ids &starts, const Ids &candidates,
                                int threads) {
    require_candidates(table(probes), table(vectors), table(candidates), starts.size() - 1);
    auto scores = without_gil(score_groups, table(probes), table(vectors),
                              Groups{members.data(), starts.data()}, table(candidates), threads);
    return std::tuple(std::move(scores.total), std::move(scores.nearest),
                      std::move(scores.nearest_row));
  });
}

} // namespace pyindex::bindings
