#include "pyindex/spd.hpp"

#include <Eigen/Eigenvalues>
#include <limits>

#include "lane_eigensolver.hpp"
#include "parallel.hpp"

namespace pyindex::spd {
namespace {

// Asymmetry and negative eigenvalues up to this share of the matrix's scale are rounding. It
// allows for covariances that were accumulated or stored in single precision.
constexpr double rounding = 1e-5;
constexpr double epsilon = std::numeric_limits<double>::epsilon();
// Past this size a register's worth of matrices no longer fits in the cache.
constexpr Index largest_in_lanes = 128;

// A column of eigenvalues per matrix.
using Spectra = Eigen::Map<Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
using Function = void (*)(Spectra, const double *scales, Fault *faults);

void take_logs(Spectra values, const double *scales, Fault *faults) {
  for (Index m = 0; m < values.cols(); ++m) {
    auto spectrum = values.col(m);
    if (const double smallest = spectrum.minCoeff(); smallest <= 0) {
      const double largest = spectrum.maxCoeff();
      if (faults[m] == Fault::none && smallest < -rounding * largest)
        faults[m] = Fault::indefinite;
      else if (faults[m] == Fault::none && largest == 0)
        faults[m] = Fault::zero;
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
    if (faults[m] == Fault::none && values.col(m).maxCoeff() > 700)
      faults[m] = Fault::overflow;
  }
  values = values.exp();
}

void take_log1p_ratios(Spectra values, const double *scales, Fault *) {
  for (Index m = 0; m < values.cols(); ++m)
    values.col(m) = (values.col(m) * scales[m]).max(epsilon);
  values = values.log1p() / values;
}

// Eigenvalues near zero keep their digits when the diagonal grows downwards, the way that QL
// deflates. That matters only for channels in very different units.
void order_by_scale(Eigen::Ref<const Matrix> matrix, Index *order) {
  double smallest = std::numeric_limits<double>::max(), largest = 0, poison = 0;
  for (Index i = 0; i < matrix.rows(); ++i) {
    const double scale = std::abs(matrix(i, i));
    order[i] = i, poison += scale * 0;
    smallest = std::min(smallest, scale), largest = std::max(largest, scale);
  }
  if (largest > 1e4 * smallest && poison == 0)
    std::stable_sort(order, order + matrix.rows(),
                     [&](Index i, Index j) { return matrix(i, i) < matrix(j, j); });
}

Fault judge(bool finite, double asymmetry, double scale) {
  if (!finite)
    return Fault::not_finite;
  return asymmetry > rounding * scale ? Fault::not_symmetric : Fault::none;
}

double usable(double scale) { return scale > 1e-300 ? scale : 1; }

/// Applies a function to a register's worth of matrices at a time.
class LaneBatch {
public:
  explicit LaneBatch(Index size)
      : size_(size), solver_(size), order_(double_lanes * size), composed_(size + 4) {}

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
  // Spare lanes repeat the last matrix, so they add no sweeps.
  void gather(Stack<const double> in) {
    for (Index lane = 0; lane < double_lanes; ++lane) {
      const auto matrix = in[std::min(lane, in.count - 1)];
      Index *order = &order_[lane * size_];
      order_by_scale(matrix, order);
      for (Index i = 0; i < size_; ++i) {
        const double *from = &matrix.coeffRef(order[i], 0);
        double *to = reinterpret_cast<double *>(solver_.row(i)) + lane;
        for (Index j = 0, size = size_; j < size; ++j)
          to[j * double_lanes] = from[order[j]];
      }
    }
  }

  void normalise() {
    Doubles scale{}, asymmetry{}, poison{};
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j) {
        const Doubles lower = solver_.row(i)[j], difference = solver_.row(j)[i] - lower;
        poison += difference * 0;
        asymmetry = max(asymmetry, abs(difference));
        scale = max(scale, abs(lower));
        solver_.row(i)[j] = lower + difference / 2;
      }
    for (Index lane = 0; lane < double_lanes; ++lane) {
      faults_[lane] = judge(poison[lane] == 0, asymmetry[lane], scale[lane]);
      scale[lane] = scales_[lane] = usable(scale[lane]);
    }
    const Doubles inverse = 1 / scale;
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j)
        solver_.row(i)[j] = poison == 0 ? solver_.row(i)[j] * inverse : Doubles{};
  }

  void scatter(Stack<double> out) {
    for (Index i = 0; i < size_; ++i) {
      solver_.compose_row(i, composed_.data());
      for (Index lane = 0; lane < out.count; ++lane) {
        const Index *order = &order_[lane * size_], size = size_;
        const double *from = reinterpret_cast<double *>(composed_.data()) + lane;
        double *row = out[lane].data() + order[i] * size, *column = out[lane].data() + order[i];
        for (Index j = 0; j <= i; ++j)
          row[order[j]] = column[order[j] * size] = from[j * double_lanes];
      }
    }
  }

  Index size_;
  LaneEigensolver solver_;
  std::vector<Index> order_;
  std::vector<Doubles> composed_;
  double scales_[double_lanes];
  Fault faults_[double_lanes];
};

Fault apply_to_one(Function function, Eigen::Ref<const Matrix> in, Eigen::Ref<Matrix> out) {
  const double scale = usable(in.cwiseAbs().maxCoeff());
  Fault fault = judge(in.allFinite(), (in - in.transpose()).cwiseAbs().maxCoeff(), scale);
  if (fault != Fault::none)
    return fault;
  // Eigen deflates from the bottom, so its diagonal should fall.
  std::vector<Index> order(in.rows());
  order_by_scale(in, order.data());
  std::reverse(order.begin(), order.end());
  const Eigen::MatrixXd ordered = in(order, order) / scale;
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver((ordered + ordered.transpose()) / 2);
  Eigen::VectorXd values = solver.eigenvalues();
  function(Spectra(values.data(), values.size(), 1), &scale, &fault);
  const Eigen::MatrixXd &vectors = solver.eigenvectors(), scaled = vectors * values.asDiagonal();
  Eigen::MatrixXd result(in.rows(), in.rows());
  result.triangularView<Eigen::Lower>() = scaled * vectors.transpose();
  out(order, order) = Eigen::MatrixXd(result.selfadjointView<Eigen::Lower>());
  return fault;
}

void apply(Function function, Stack<const double> in, Stack<double> out, Fault *faults,
           int threads) {
  const Index size = in.rows, grain = grain_for(4 * size * size * size);
  // With most lanes empty, a matrix of some size is quicker on its own.
  if (size > largest_in_lanes || (size > 24 && 3 * in.count < double_lanes))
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
