#include "pyindex/spd.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "lane_eigensolver.hpp"
#include "large_eigensolver.hpp"
#include "parallel.hpp"
#include "pyindex/packed.hpp"
#include "pyindex/tolerances.hpp"
#include "transpose.hpp"

namespace pyindex::spd {
namespace {

using tolerance::epsilon;

// Up to this size, each SIMD lane takes its own matrix. That is faster until the interleaved
// matrices no longer fit in the cache (`logm` in `benchmarks.speed kernels`).
constexpr Index largest_in_lanes = 128;

// Above this size, a batch that fills under a third of the lanes is solved one matrix at a time.
// This trades the work wasted on empty lanes against the other solver's set-up (`logm` of one
// matrix in `benchmarks.speed kernels`).
constexpr Index largest_in_sparse_lanes = 24;

// A column of eigenvalues per matrix.
using Spectra = Eigen::Map<Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
using Function = void (*)(Spectra, const double *scales, Fault *faults);

void take_logs(Spectra values, const double *scales, Fault *faults) {
  for (Index m = 0; m < values.cols(); ++m) {
    auto spectrum = values.col(m);
    const double smallest = spectrum.minCoeff();
    const double largest = spectrum.maxCoeff();
    if (smallest <= tolerance::ill_conditioned * largest) {
      if (faults[m] == Fault::none && smallest < -tolerance::input_rounding * largest)
        faults[m] = Fault::indefinite;
      else if (faults[m] == Fault::none && largest == 0)
        faults[m] = Fault::zero;
      else if (faults[m] == Fault::none)
        faults[m] = Fault::ill_conditioned;
      spectrum = (spectrum > 0).select(spectrum, epsilon * largest);
    }
  }
  values = values.log();
  for (Index m = 0; m < values.cols(); ++m)
    values.col(m) += std::log(scales[m]);
}

void take_exponentials(Spectra values, const double *scales, Fault *faults) {
  for (Index m = 0; m < values.cols(); ++m) {
    values.col(m) *= scales[m];
    if (faults[m] == Fault::none && values.col(m).maxCoeff() > tolerance::largest_exponent)
      faults[m] = Fault::overflow;
  }
  values = values.exp();
}

void take_log1p_ratios(Spectra values, const double *scales, Fault *) {
  for (Index m = 0; m < values.cols(); ++m)
    values.col(m) = (values.col(m) * scales[m]).max(epsilon);
  values = values.log1p() / values;
}

// Returns the permutation that sorts the diagonal in ascending order, in which the QL iteration
// keeps small eigenvalues accurate. The result is empty unless the matrix is graded, as it is when
// channels have very different units.
std::vector<Index> order_by_scale(const double *matrix, Index size) {
  double smallest = std::numeric_limits<double>::max();
  double largest = 0;
  double nan_unless_finite = 0;
  const auto scale = [&](Index i) {
    return std::abs(matrix[i * (size + 1)]);
  };
  for (Index i = 0; i < size; ++i) {
    smallest = std::min(smallest, scale(i));
    largest = std::max(largest, scale(i));
    nan_unless_finite += scale(i) * 0;
  }
  std::vector<Index> order(
      largest > tolerance::graded_ratio * smallest && nan_unless_finite == 0 ? size : 0);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index i, Index j) { return scale(i) < scale(j); });
  return order;
}

Fault input_fault(bool finite, double asymmetry, double scale) {
  if (!finite)
    return Fault::not_finite;
  return asymmetry > tolerance::input_rounding * scale ? Fault::not_symmetric : Fault::none;
}

double safe_divisor(double scale) {
  return scale > tolerance::smallest_scale ? scale : 1;
}

/// Applies a function to the eigenvalues of several matrices at a time, one per SIMD lane.
class LaneBatch {
public:
  explicit LaneBatch(Index size) : size_(size), solver_(size), composed_(packed_length(size)) {
    for (Index i = 0; i < size; ++i)
      for (Index j = 0; j < size; ++j) {
        inputs_.push_back(solver_.row(i) + j);
        outputs_.push_back(&composed_[packed_length(std::max(i, j)) + std::min(i, j)]);
      }
  }

  void apply(Function function, Stack<const double> in, Stack<double> out, Fault *faults) {
    gather(in);
    normalise();
    solver_.solve();
    function(Spectra(reinterpret_cast<double *>(solver_.values().data()), size_, double_lanes),
             scales_, faults_);
    scatter(out);
    std::copy_n(faults_, in.count, faults);
  }

private:
  // Unused lanes repeat the last matrix, so they need no extra QL sweeps.
  void gather(Stack<const double> in) {
    const double *from[double_lanes];
    for (Index lane = 0; lane < double_lanes; ++lane) {
      const auto matrix = in[std::min(lane, in.count - 1)];
      from[lane] = matrix.data();
      orders_[lane] = order_by_scale(matrix.data(), size_);
      if (!orders_[lane].empty()) {
        ordered_[lane] = matrix(orders_[lane], orders_[lane]);
        from[lane] = ordered_[lane].data();
      }
    }
    Index k = 0;
    for (; k + double_lanes <= size_ * size_; k += double_lanes)
      transpose_registers<double>([&](Index lane) { return load(from[lane] + k); },
                                  [&](Index u, Doubles entry) { *inputs_[k + u] = entry; });
    for (; k < size_ * size_; ++k)
      for (Index lane = 0; lane < double_lanes; ++lane)
        (*inputs_[k])[lane] = from[lane][k];
  }

  void normalise() {
    Doubles scale{};
    Doubles asymmetry{};
    Doubles nan_unless_finite{};
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j) {
        const Doubles lower = solver_.row(i)[j];
        const Doubles difference = solver_.row(j)[i] - lower;
        nan_unless_finite += difference * 0;
        asymmetry = max(asymmetry, abs(difference));
        scale = max(scale, abs(lower));
        solver_.row(i)[j] = lower + difference / 2;
      }
    for (Index lane = 0; lane < double_lanes; ++lane) {
      faults_[lane] = input_fault(nan_unless_finite[lane] == 0, asymmetry[lane], scale[lane]);
      scales_[lane] = safe_divisor(scale[lane]);
      scale[lane] = scales_[lane];
    }
    const Doubles inverse = 1 / scale;
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j)
        solver_.row(i)[j] = nan_unless_finite == 0 ? solver_.row(i)[j] * inverse : Doubles{};
  }

  void scatter(Stack<double> out) {
    solver_.compose(composed_.data());
    Index k = 0;
    for (; k + double_lanes <= size_ * size_; k += double_lanes)
      transpose_registers<double>([&](Index u) { return *outputs_[k + u]; },
                                  [&](Index lane, Doubles entries) {
                                    if (lane < out.count)
                                      store(out[lane].data() + k, entries);
                                  });
    for (Index lane = 0; lane < out.count; ++lane) {
      for (Index rest = k; rest < size_ * size_; ++rest)
        out[lane].data()[rest] = (*outputs_[rest])[lane];
      if (!orders_[lane].empty()) {
        ordered_[lane] = out[lane];
        out[lane](orders_[lane], orders_[lane]) = ordered_[lane];
      }
    }
  }

  Index size_;
  LaneEigensolver<double> solver_;
  std::vector<Doubles> composed_;
  std::vector<Doubles *> inputs_, outputs_; // Where each entry of a matrix goes, and comes from.
  std::vector<Index> orders_[double_lanes];
  Matrix ordered_[double_lanes];
  double scales_[double_lanes];
  Fault faults_[double_lanes];
};

Fault apply_to_one(Function function, Eigen::Ref<const Matrix> in, Eigen::Ref<Matrix> out) {
  const double scale = safe_divisor(in.cwiseAbs().maxCoeff());
  // The copy is column-major, as the transpose of `in` is, so the two are read in the same order.
  Eigen::MatrixXd matrix = in;
  const auto flipped = in.transpose();
  Fault fault =
      input_fault((flipped * 0).sum() == 0, (matrix - flipped).cwiseAbs().maxCoeff(), scale);
  if (fault != Fault::none)
    return fault;
  matrix = matrix * (0.5 / scale) + flipped * (0.5 / scale);
  std::vector<Index> order = order_by_scale(in.data(), in.rows());
  std::reverse(order.begin(), order.end());
  auto [values, vectors] = order.empty() ? solve_large(matrix) : solve_graded(matrix(order, order));
  function(Spectra(values.data(), values.size(), 1), &scale, &fault);
  if (!order.empty()) {
    matrix = vectors;
    vectors(order, Eigen::all) = matrix;
  }
  const Eigen::MatrixXd scaled = vectors * values.asDiagonal();
  matrix.triangularView<Eigen::Lower>() = scaled * vectors.transpose();
  out = matrix.selfadjointView<Eigen::Lower>();
  return fault;
}

void apply(Function function, Stack<const double> in, Stack<double> out, Fault *faults,
           int threads) {
  const Index size = in.rows;
  const Index grain = grain_for(size * size * size);
  if (size > largest_in_lanes || (size > largest_in_sparse_lanes && 3 * in.count < double_lanes))
    return parallel_for(in.count, grain, threads, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        faults[i] = apply_to_one(function, in[i], out[i]);
    });
  parallel_for(in.count, round_up(grain, double_lanes), threads, [&](Index begin, Index end) {
    LaneBatch batch(size);
    for (Index first = begin; first < end; first += double_lanes) {
      const Index last = std::min(first + double_lanes, end);
      batch.apply(function, in.slice(first, last), out.slice(first, last), faults + first);
    }
  });
}

} // namespace

void log(Stack<const double> in, Stack<double> out, Fault *faults, int threads) {
  apply(take_logs, in, out, faults, threads);
}

void exp(Stack<const double> in, Stack<double> out, Fault *faults, int threads) {
  apply(take_exponentials, in, out, faults, threads);
}

void log1p_ratio(Stack<const double> in, Stack<double> out, Fault *faults, int threads) {
  apply(take_log1p_ratios, in, out, faults, threads);
}

double distance(Eigen::Ref<const Matrix> log_a, Eigen::Ref<const Matrix> log_b) {
  return (log_a - log_b).norm();
}

void product(Stack<const double> logs_a, Stack<const double> logs_b, Stack<double> out,
             Fault *faults, int threads) {
  for (Index i = 0; i < out.count; ++i)
    out[i] = logs_a[i] + logs_b[i];
  exp(out, out, faults, threads);
}

Matrix mean(Stack<const double> logs, const double *weights) {
  Matrix sum = Matrix::Zero(logs.rows, logs.cols);
  for (Index i = 0; i < logs.count; ++i)
    sum += weights[i] * logs[i];
  const Stack<double> one{sum.data(), 1, sum.rows(), sum.cols()};
  Fault fault; // A mean lies between its matrices, so it cannot overflow.
  exp(one, one, &fault, 1);
  return sum;
}

} // namespace pyindex::spd
