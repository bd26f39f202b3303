#include "pyindex/matching.hpp"

#include <pybind11/eigen.h>

#include "arrays.hpp"
#include "pyindex/linkage.hpp"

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

Groups checked_groups(const Ids &members, const Ids &starts, Index rows) {
  require(starts.size() > 0 && std::all_of(members.data(), members.data() + members.size(),
                                           [&](Index row) { return row < rows; }),
          "no such member");
  return {members.data(), starts.data()};
}

template <class Scalar>
RowMajor<Scalar> reduce_rows(const Array<Scalar> &rows, const Ids &members, const Ids &starts,
                             bool largest) {
  return without_gil(reduce_groups<Scalar>, table(rows),
                     checked_groups(members, starts, rows.shape(0)), starts.size() - 1, largest);
}

linkage::Pairs checked_pairs(const Ids &pairs, Index rows) {
  require(table(pairs).cols() == 2 &&
              std::all_of(pairs.data(), pairs.data() + pairs.size(),
                          [&](Index row) { return 0 <= row && row < rows; }),
          "expected pairs of rows");
  return table(pairs);
}

template <class Scalar> Array<Scalar> as_array(const std::vector<Scalar> &values) {
  return Array<Scalar>(static_cast<py::ssize_t>(values.size()), values.data());
}

} // namespace

void bind_matching(py::module_ &module) {
  module.def("reduce_groups", reduce_rows<float>);
  module.def("reduce_groups", reduce_rows<double>);
  module.def("find_prototypes", [](const Array<float> &vectors, const Ids &members,
                                   const Ids &starts, float closeness) {
    auto prototypes = without_gil(find_prototypes, table(vectors),
                                  checked_groups(members, starts, vectors.shape(0)),
                                  starts.size() - 1, closeness);
    return std::tuple(std::move(prototypes.directions), std::move(prototypes.groups));
  });
  module.def("nearest_rows", [](const Array<float> &probes, const Array<float> &vectors,
                                const Ids &candidates, Index count, int threads) {
    require_candidates(table(probes), table(vectors), table(candidates), vectors.shape(0));
    require(0 <= count && count <= candidates.shape(1), "too few candidates");
    auto nearest =
        without_gil(nearest_rows, table(probes), table(vectors), table(candidates), count, threads);
    return std::tuple(std::move(nearest.cosines), std::move(nearest.ids));
  });
  module.def("first_distinct", [](const Ids &labels, const Array<double> &cosines, Index count) {
    require(count >= 0 && table(labels).rows() == table(cosines).rows() &&
                labels.size() == cosines.size(),
            "shapes differ");
    auto distinct = first_distinct(table(labels), table(cosines), count);
    return std::tuple(std::move(distinct.ids), std::move(distinct.cosines));
  });
  module.def("average_linkage", [](const Array<float> &means, const Ids &sizes, const Ids &edges,
                                   const Ids &apart, float least_link) {
    const Index rows = table(means).rows();
    require(sizes.size() == rows, "shapes differ");
    const auto merges =
        without_gil(linkage::average, table(means), sizes.data(), checked_pairs(edges, rows),
                    checked_pairs(apart, rows), least_link);
    return std::tuple(as_array(merges.kept), as_array(merges.absorbed), as_array(merges.links));
  });
  // The members are not checked here, because that would cost more than the scoring. Python builds
  // them from its own arrays, never from a user's input.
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
