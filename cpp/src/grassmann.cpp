#include "pyindex/grassmann.hpp"

#include "lane_eigensolver.hpp"
#include "parallel.hpp"
#include "pyindex/tolerances.hpp"
#include "svd.hpp"

namespace pyindex::grassmann {
namespace {

double from_angles(const Eigen::ArrayXd &angles, Metric metric) {
  switch (metric) {
  case Metric::arc:
    return angles.matrix().norm();
  case Metric::projection:
    return angles.sin().matrix().norm();
  default: // This form of 1 - prod cos^2 avoids cancellation when all angles are small.
    return std::sqrt(std::abs(std::expm1((-angles.sin().square()).log1p().sum())));
  }
}

/// Computes one distance per SIMD lane from the squared cosines, the eigenvalues of (A'B)(A'B)'.
class CosineBatch {
public:
  CosineBatch(Index narrow, Index wide) : narrow_(narrow), wide_(wide), solver_(narrow) {}

  /// `products` holds A'B for at most one wider basis B per lane, side by side.
  void solve(Eigen::Ref<const Matrix> products) {
    const Index pairs = products.cols() / wide_;
    for (Index lane = 0; lane < pairs; ++lane)
      for (Index i = 0; i < narrow_; ++i)
        for (Index k = 0; k < wide_; ++k)
          entries_[i * wide_ + k][lane] = products(i, lane * wide_ + k);
    for (Index i = 0; i < narrow_; ++i)
      for (Index j = 0; j <= i; ++j) {
        Doubles sum{};
        for (Index k = 0; k < wide_; ++k)
          sum += entries_[i * wide_ + k] * entries_[j * wide_ + k];
        solver_.row(i)[j] = sum;
      }
    solver_.solve_values();
  }

  /// Returns false if squaring lost too many digits, which happens near a right angle and between
  /// nearly equal subspaces.
  bool distance(Index lane, Metric metric, double &result) {
    for (Index i = 0; i < narrow_; ++i)
      squares_[i] = std::min(solver_.values()[i][lane], 1.0);
    const double sines = (1 - squares_).sum();
    if (sines < tolerance::smallest_squared_sines ||
        (metric == Metric::arc && squares_.minCoeff() < tolerance::smallest_squared_cosine))
      return false;
    result = std::sqrt(metric == Metric::arc          ? squares_.sqrt().acos().square().sum()
                       : metric == Metric::projection ? sines
                                                      : 1 - squares_.prod());
    return true;
  }

private:
  Index narrow_, wide_;
  LaneEigensolver<double> solver_;
  std::vector<Doubles> entries_ = std::vector<Doubles>(narrow_ * wide_);
  Eigen::ArrayXd squares_{narrow_};
};

Matrix concatenate_columns(Stack<const double> bases) {
  Matrix joined(bases.rows, bases.count * bases.cols);
  for (Index i = 0; i < bases.count; ++i)
    joined.middleCols(i * bases.cols, bases.cols) = bases[i];
  return joined;
}

} // namespace

Eigen::VectorXd principal_angles(Basis a, Basis b) {
  if (a.cols() < b.cols())
    return principal_angles(b, a);
  // A cosine alone loses half the digits of a small angle, and a sine those of a right angle.
  const Eigen::MatrixXd inside = a.transpose() * b;
  const Eigen::MatrixXd outside = b - a * inside;
  const Eigen::VectorXd cosines = Svd(inside).values;
  const Eigen::VectorXd sines = Svd(outside).values.reverse();
  return sines.binaryExpr(cosines, [](double y, double x) { return std::atan2(y, x); });
}

double distance(Basis a, Basis b, Metric metric) {
  return from_angles(principal_angles(a, b), metric);
}

Matrix pairwise_distances(Stack<const double> a, Stack<const double> b, Metric metric,
                          int threads) {
  if (a.cols > b.cols)
    return pairwise_distances(b, a, metric, threads).transpose();
  const bool same = a.data == b.data && a.count == b.count && a.cols == b.cols;
  const Matrix left = concatenate_columns(a);
  const Matrix right = concatenate_columns(b);
  // A block has about 128 columns. Larger blocks make the matrix product more efficient, but take
  // more cache and divide less evenly among threads ("pairwise arc" in `benchmarks.speed kernels`).
  const Index block = round_up(1 + 128 / a.cols, double_lanes);
  Matrix distances = Matrix::Zero(a.count, b.count);
  parallel_for(a.count, block, threads, [&](Index top, Index bottom) {
    CosineBatch batch(a.cols, b.cols);
    Matrix products;
    for (Index first = same ? top : 0; first < b.count; first += block) {
      const Index last = std::min(first + block, b.count);
      products.noalias() = left.middleCols(top * a.cols, (bottom - top) * a.cols).transpose() *
                           right.middleCols(first * b.cols, (last - first) * b.cols);
      for (Index i = top; i < bottom; ++i)
        for (Index j = same ? std::max(first, i + 1) : first; j < last; j += double_lanes) {
          const Index pairs = std::min(double_lanes, last - j);
          batch.solve(
              products.block((i - top) * a.cols, (j - first) * b.cols, a.cols, pairs * b.cols));
          for (Index lane = 0; lane < pairs; ++lane)
            if (!batch.distance(lane, metric, distances(i, j + lane)))
              distances(i, j + lane) = distance(a[i], b[j + lane], metric);
        }
    }
  });
  if (same)
    distances += distances.transpose().eval();
  return distances;
}

Matrix merge(Basis a, Basis b, double share_of_a) {
  const Svd svd(a.transpose() * b, true);
  // Averages of paired principal vectors are already orthogonal to one another.
  Matrix merged = share_of_a * a * svd.left + (1 - share_of_a) * b * svd.right;
  merged.colwise().normalize();
  return merged;
}

} // namespace pyindex::grassmann
