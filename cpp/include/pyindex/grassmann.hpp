// Subspaces as points of the Grassmann manifold. See Zhu Li, "Subspace Indexing on Grassmannian
// Manifold for Large Scale Visual Analytics".
//
// A subspace is given by an n x p basis with n >= p >= 1, whose columns must be finite and
// orthonormal. The bases in one call have the same n.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::grassmann {

using Basis = Eigen::Ref<const Matrix>;

/// A distance between subspaces, as a function of their principal angles t.
enum class Metric {
  arc,          ///< The geodesic distance is sqrt(sum t^2).
  projection,   ///< The projection distance is sqrt(sum sin^2 t).
  binet_cauchy, ///< The Binet-Cauchy distance is sqrt(1 - prod cos^2 t).
};

/// Returns the min(p, q) principal angles between n x p and n x q bases, in radians and ascending.
Eigen::VectorXd principal_angles(Basis a, Basis b);

/// Returns the distance between the spans of an n x p and an n x q basis.
double distance(Basis a, Basis b, Metric metric);

/// Returns the M x N distances between the bases of `a`, shape (M, n, p), and of `b`, shape
/// (N, n, q). Passing the same stack twice halves the work.
Matrix pairwise_distances(Stack<const double> a, Stack<const double> b, Metric metric, int threads);

/// Returns an orthonormal n x p basis of the weighted averages of the paired principal vectors of
/// two n x p bases. `a` has the weight `share_of_a`, in [0, 1], and `b` has 1 - `share_of_a`.
Matrix merge(Basis a, Basis b, double share_of_a);

} // namespace pyindex::grassmann
