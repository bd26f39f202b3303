// Subspaces as points of the Grassmann manifold. A basis has orthonormal columns.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::grassmann {

using Basis = Eigen::Ref<const Matrix>;

enum class Metric {
  arc,
  projection,
  binet_cauchy
};

/// The principal angles, ascending: as many as the narrower basis has columns.
Eigen::VectorXd principal_angles(Basis a, Basis b);

double distance(Basis a, Basis b, Metric metric);

/// The distance from each of `a` to each of `b`. Passing one stack twice halves the work.
Matrix pairwise_distances(Stack<const double> a, Stack<const double> b, Metric metric, int threads);

/// The subspace between two of one dimension: `share_of_a` and the rest weigh their principal
/// vectors.
Matrix merge(Basis a, Basis b, double share_of_a);

} // namespace pyindex::grassmann
