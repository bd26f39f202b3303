// Cuppen's divide and conquer, with Gu and Eisenstat's orthogonal eigenvectors.
#include "large_eigensolver.hpp"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "pyindex/tolerances.hpp"

namespace pyindex {
namespace {

using Eigen::all, Eigen::ArrayXd, Eigen::MatrixXd, Eigen::VectorXd;
using Columns = std::vector<Index>;

using tolerance::epsilon;

// Blocks up to this size go to Eigen's QR iteration. Larger leaves need fewer merges, but more
// scalar rotations (400x400 `logm` in `benchmarks.speed kernels`).
constexpr Index largest_leaf = 16;

// Eigen's QR iteration goes wrong where the square of an entry underflows.
MatrixXd without_below(double smallest, const MatrixXd &entries) {
  return (entries.array().abs() < smallest).select(0, entries);
}

Eigensystem converged(const Eigen::SelfAdjointEigenSolver<MatrixXd> &solver) {
  if (solver.info() != Eigen::Success)
    throw NoConvergence();
  return {solver.eigenvalues(), solver.eigenvectors()};
}

/// A root of the secular equation, as a step from the nearer pole so that no digit is lost.
struct Root {
  double pole, step;
};

/// The root of 1 + sum of weights / (poles - x) that follows pole j. Poles ascend.
Root secular_root(const ArrayXd &poles, const ArrayXd &weights, Index j) {
  const Index before = j + 1;
  const Index after = poles.size() - before;
  const double gap = after ? poles[j + 1] - poles[j] : 4 * weights.sum();
  const bool from_above = after && 1 + (weights / (poles - poles[j] - gap / 2)).sum() < 0;
  const double pole = poles[j + from_above];
  const double other = from_above ? -gap : gap;
  double low = std::min(0.0, other / 2);
  double high = std::max(0.0, other / 2);
  double step = other / 2;
  ArrayXd inverse, terms;
  for (int steps = 0; steps < tolerance::max_secular_steps; ++steps) {
    inverse = (poles - pole - step).inverse();
    terms = weights * inverse;
    const double left = terms.head(before).sum();
    const double right = terms.tail(after).sum();
    double near = (terms * inverse).head(before).sum();
    double far = (terms * inverse).tail(after).sum();
    const double value = 1 + left + right;
    if (std::abs(value) <= epsilon * (4 * (1 - left + right) + std::abs(step) * (near + far)))
      return {pole, step};
    (value < 0 ? low : high) = step;
    // Each side's sum is replaced by one pole with its value and slope, which leaves a quadratic.
    if (from_above)
      std::swap(near, far);
    const double a = value + near * step - far * (other - step);
    const double own = near * step * step;
    const double c = own * other;
    const double b = a * other + own + far * (other - step) * (other - step);
    const double root = std::sqrt(std::abs(b * b - 4 * a * c));
    double next = b > 0 ? 2 * c / (b + root) : (b - root) / (2 * a);
    if (!(low < next && next < high))
      next = (low + high) / 2;
    if (next == std::exchange(step, next))
      return {pole, step};
  }
  throw NoConvergence();
}

/// Diagonalises diag(poles) + zz', where the poles ascend strictly and no entry of z is negligible.
Eigensystem solve_rank_one(const ArrayXd &poles, const ArrayXd &z) {
  const Index size = poles.size();
  const ArrayXd weights = z.square();
  Eigensystem system{VectorXd(size), MatrixXd(size, size)};
  // The z whose roots are exactly the computed ones gives vectors that are orthogonal.
  ArrayXd squares = ArrayXd::Ones(size);
  ArrayXd spans;
  for (Index j = 0; j < size; ++j) {
    const auto [pole, step] = secular_root(poles, weights, j);
    system.values[j] = pole + step;
    system.vectors.col(j) = poles - pole - step;
    spans = poles - poles[j];
    spans[j] = -1;
    squares *= system.vectors.col(j).array() / spans;
  }
  const ArrayXd exact = squares.sqrt() * z.sign();
  for (auto vector : system.vectors.colwise()) {
    vector = exact / vector.array();
    vector.normalize();
  }
  return system;
}

/// Returns the columns that the update zz' changes, by ascending eigenvalue. Of two nearly equal
/// eigenvalues, one is deflated by a Givens rotation.
Columns deflate(Eigensystem &system, ArrayXd &z) {
  VectorXd &d = system.values;
  Columns order(d.size());
  Columns moved;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index i, Index j) { return d[i] < d[j]; });
  const double reach = z.matrix().norm();
  for (const Index i : order) {
    if (reach * std::abs(z[i]) <= tolerance::deflation)
      continue;
    if (!moved.empty()) {
      const Index p = moved.back();
      const double length = std::sqrt(z[p] * z[p] + z[i] * z[i]);
      const double gap = d[i] - d[p];
      const double c = z[i] / length;
      const double s = z[p] / length;
      if (std::abs(gap * c * s) <= tolerance::deflation) {
        system.vectors.applyOnTheRight(p, i, Eigen::JacobiRotation(c, s));
        d[p] += gap * s * s;
        d[i] -= gap * s * s;
        z[i] = length;
        moved.pop_back();
      }
    }
    moved.push_back(i);
  }
  return moved;
}

/// Diagonalises a tridiagonal matrix of norm about 1 by splitting it into two halves and a rank-one
/// update.
Eigensystem solve_tridiagonal(VectorXd diagonal, const VectorXd &subdiagonal) {
  const Index size = diagonal.size();
  const Index top = size / 2;
  const Index bottom = size - top;
  if (size <= largest_leaf) {
    Eigen::SelfAdjointEigenSolver<MatrixXd> solver;
    solver.computeFromTridiagonal(diagonal, subdiagonal);
    return converged(solver);
  }
  const double coupling = subdiagonal[top - 1];
  const double share = std::sqrt(std::abs(coupling));
  diagonal.segment(top - 1, 2).array() -= std::abs(coupling);
  Eigensystem system{VectorXd(size), MatrixXd::Zero(size, size)};
  const std::pair<Index, Index> halves[] = {{0, top}, {top, bottom}};
  for (const auto &[first, rows] : halves) {
    const auto half =
        solve_tridiagonal(diagonal.segment(first, rows), subdiagonal.segment(first, rows - 1));
    system.values.segment(first, rows) = half.values;
    system.vectors.block(first, first, rows, rows) = half.vectors;
  }
  ArrayXd z = share * system.vectors.row(top - 1) +
              std::copysign(share, coupling) * system.vectors.row(top);
  const Columns kept = deflate(system, z);
  const std::span moved = kept; // Eigen would copy a vector for each use.
  const Eigensystem update = solve_rank_one(system.values(moved), z(moved));
  system.values(moved) = update.values;
  for (const auto &[first, rows] : halves) { // About half of the columns are zero in each.
    auto part = system.vectors.middleRows(first, rows);
    Columns columns, entries;
    for (Index k = 0; k < std::ssize(moved); ++k)
      if (!part.col(moved[k]).isZero(0)) {
        columns.push_back(moved[k]);
        entries.push_back(k);
      }
    part(all, moved) =
        MatrixXd(MatrixXd(part(all, columns)) * MatrixXd(update.vectors(entries, all)));
  }
  return system;
}

} // namespace

Eigensystem solve_large(const MatrixXd &matrix) {
  const Eigen::Tridiagonalization<MatrixXd> reduced(matrix);
  const VectorXd diagonal = reduced.diagonal();
  const VectorXd subdiagonal = reduced.subDiagonal();
  const double norm = diagonal.lpNorm<Eigen::Infinity>() + subdiagonal.lpNorm<Eigen::Infinity>() +
                      tolerance::smallest_scale;
  Eigensystem system =
      solve_tridiagonal(diagonal / norm, without_below(epsilon * epsilon, subdiagonal / norm));
  system.values *= norm;
  system.vectors.applyOnTheLeft(reduced.matrixQ());
  return system;
}

Eigensystem solve_graded(const MatrixXd &matrix) {
  MatrixXd safe = without_below(tolerance::negligible_qr_entry, matrix);
  safe.diagonal() = matrix.diagonal();
  return converged(Eigen::SelfAdjointEigenSolver<MatrixXd>(safe));
}

} // namespace pyindex
