#include "pyindex/sequences.hpp"

#include <algorithm>

#include "lanes.hpp"
#include "parallel.hpp"
#include "pyindex/packed.hpp"
#include "pyindex/spd.hpp"
#include "small_product.hpp"

namespace pyindex::sequences {
namespace {

/// Computes the logs of several windows at a time, one per SIMD lane.
class WindowBatch {
public:
  WindowBatch(Index length, Index channels, double ridge, Index lanes)
      : length_(length), channels_(channels), size_(std::min(length, channels)), ridge_(ridge),
        centred_(lanes, padded<double>(length, channels)), grams_(lanes * size_, size_),
        flipped_(padded<double>(channels, size_)), gram_(padded<double>(size_, size_)),
        half_(padded<double>(size_, channels)), log_(padded<double>(channels, channels)) {}

  void load(Index lane, Eigen::Ref<const Matrix> window) {
    Eigen::RowVectorXd mean = Eigen::RowVectorXd::Zero(channels_);
    for (Index t = 0; t < length_; ++t)
      mean += window.row(t);
    mean /= static_cast<double>(length_);
    auto x = centred_[lane].topLeftCorner(length_, channels_);
    x = (window.rowwise() - mean) * (1 / std::sqrt(static_cast<double>(length_) * ridge_));
    if (low_rank()) {
      flipped_.topLeftCorner(channels_, length_) = x.transpose();
      multiply_transposed(flipped_, flipped_, channels_, gram_, Part::upper);
    } else {
      multiply_transposed(centred_[lane], centred_[lane], length_, gram_, Part::upper);
      gram_.diagonal().array() += 1;
    }
    gram_of(lane) = gram_.topLeftCorner(size_, size_).selfadjointView<Eigen::Upper>();
  }

  void solve(Index count) {
    spd::Fault faults[double_lanes]; // These are ignored, because finite frames cause no error.
    (low_rank() ? spd::log1p_ratio : spd::log)(grams(count), grams(count), faults, 1);
  }

  void write(Index lane, float *packed) {
    if (low_rank()) {
      gram_.topLeftCorner(size_, size_) = gram_of(lane);
      multiply_transposed(gram_, centred_[lane], length_, half_);
      multiply_transposed(centred_[lane], half_, length_, log_, Part::upper);
    } else {
      log_.topLeftCorner(size_, size_) = gram_of(lane);
    }
    log_.diagonal().array() += std::log(ridge_);
    pack(log_, channels_, packed);
  }

private:
  bool low_rank() const {
    return length_ < channels_;
  }
  Matrix::RowsBlockXpr gram_of(Index lane) {
    return grams_.middleRows(lane * size_, size_);
  }
  Stack<double> grams(Index count) {
    return {grams_.data(), count, size_, size_};
  }

  Index length_, channels_, size_;
  double ridge_;
  std::vector<Matrix> centred_;
  Matrix grams_, flipped_, gram_, half_, log_;
};

double median_root(Eigen::VectorXf squares) {
  std::sort(squares.begin(), squares.end());
  return (std::sqrt(squares[(squares.size() - 1) / 2]) + std::sqrt(squares[squares.size() / 2])) /
         2;
}

} // namespace

void window_logs(Eigen::Ref<const Matrix> frames, Windows windows, double ridge,
                 Eigen::Ref<RowMajor<float>> logs, int threads) {
  const Index channels = frames.cols();
  const Index cost = windows.length * channels * channels;
  const Index grain = round_up(grain_for(cost / 4), double_lanes);
  parallel_for(windows.count, grain, threads, [&](Index begin, Index end) {
    WindowBatch batch(windows.length, channels, ridge, std::min(end - begin, double_lanes));
    for (Index first = begin; first < end; first += double_lanes) {
      const Index count = std::min(double_lanes, end - first);
      for (Index lane = 0; lane < count; ++lane)
        batch.load(lane, frames.middleRows((first + lane) * windows.step, windows.length));
      batch.solve(count);
      for (Index lane = 0; lane < count; ++lane)
        batch.write(lane, logs.row(first + lane).data());
    }
  });
}

double median_hausdorff(Eigen::Ref<const RowMajor<float>> a, Eigen::Ref<const RowMajor<float>> b) {
  RowMajor<float> squares(a.rows(), b.rows());
  for (Index i = 0; i < a.rows(); ++i)
    for (Index j = 0; j < b.rows(); ++j)
      squares(i, j) = (a.row(i) - b.row(j)).squaredNorm();
  return median_root(squares.rowwise().minCoeff()) + median_root(squares.colwise().minCoeff());
}

} // namespace pyindex::sequences
