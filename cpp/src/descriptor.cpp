#include "pyindex/descriptor.hpp"

#include "features.hpp"
#include "lane_eigensolver.hpp"
#include "moments.hpp"
#include "parallel.hpp"
#include "pyindex/packed.hpp"
#include "pyindex/tolerances.hpp"

namespace pyindex {
namespace {

/// Takes the logs of regions' Gaussians, one per SIMD lane, and writes them in order to `out`.
template <class Scalar> class GaussianLogs {
public:
  GaussianLogs(const Recipe &recipe, const CellMoments &cells, Index size, float *out)
      : recipe_(recipe), size_(size), solver_(size), composed_(packed_length(size)), out_(out) {
    for (Index i = 0; i < size + !recipe.with_mean; ++i)
      for (Index j = 0; j <= i; ++j)
        positions_.push_back(cells.position(i, j));
  }

  /// The Gaussian N(m, C) is the SPD matrix [C + mm', m; m', 1], or else C alone.
  void add(const Eigen::RowVectorXd &sums) {
    const double share = 1 / sums[positions_.back()];
    const Index *position = positions_.data();
    const Index *totals = position + packed_length(size_);
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j) {
        const double centring = recipe_.with_mean ? 0 : sums[totals[i]] * sums[totals[j]] * share;
        solver_.row(i)[j][filled_] = static_cast<Scalar>((sums[*position++] - centring) * share);
      }
    if (++filled_ == lanes_of<Scalar>)
      flush();
  }

  void flush() {
    if (filled_ == 0)
      return;
    Register<Scalar> lane_numbers;
    for (Index lane = 0; lane < lanes_of<Scalar>; ++lane)
      lane_numbers[lane] = static_cast<Scalar>(lane);
    const auto used = lane_numbers < static_cast<Scalar>(filled_);
    for (Index i = 0; i < size_; ++i)
      for (Index j = 0; j <= i; ++j) // Unused lanes get zeros, which are already diagonal.
        solver_.row(i)[j] = used ? solver_.row(i)[j] : Register<Scalar>{};
    solver_.solve();
    auto values = Eigen::ArrayX<Scalar>::Map(reinterpret_cast<Scalar *>(solver_.values().data()),
                                             size_ * lanes_of<Scalar>);
    values = (values.max(Scalar{0}) + static_cast<Scalar>(recipe_.ridge)).log();
    solver_.compose(composed_.data());
    for (Index lane = 0; lane < filled_; ++lane, out_ += packed_length(size_))
      pack([&](Index i, Index j) { return composed_[packed_length(j) + i][lane]; }, size_, out_);
    filled_ = 0;
  }

private:
  const Recipe &recipe_;
  Index size_;
  Index filled_ = 0;
  LaneEigensolver<Scalar> solver_;
  std::vector<Register<Scalar>> composed_;
  std::vector<Index> positions_; // Where `sums` holds each entry of the lower triangle.
  float *out_;
};

template <class Scalar>
void describe_in(std::span<const Picture> pictures, const Recipe &recipe, Index size, float *out) {
  CellMoments cells(size - recipe.with_mean, recipe.side, recipe.grid + (recipe.grid > 1));
  GaussianLogs<Scalar> logs(recipe, cells, size, out);
  Eigen::RowVectorXd sums;
  for (const Picture &picture : pictures) {
    cells.accumulate(extract_features(picture, recipe).planes);
    for (Index row = 0; row < recipe.grid; ++row)
      for (Index col = 0; col < recipe.grid; ++col) {
        if (recipe.grid == 1)
          sums = cells.at(0, 0);
        else
          sums = cells.at(row, col) + cells.at(row, col + 1) + cells.at(row + 1, col) +
                 cells.at(row + 1, col + 1);
        logs.add(sums);
      }
  }
  logs.flush();
}

} // namespace

std::vector<float> mirror_signs(const Recipe &recipe) {
  const std::uint8_t black = 0;
  Recipe smallest = recipe;
  smallest.side = 16;
  std::vector<float> signs = extract_features({{&black, 1, 1, 1}, {}}, smallest).mirror_signs;
  if (recipe.with_mean)
    signs.push_back(1);
  return signs;
}

void describe(std::span<const Picture> pictures, const Recipe &recipe, Stack<float> logs,
              int threads) {
  const auto run =
      recipe.ridge < tolerance::smallest_float_ridge ? describe_in<double> : describe_in<float>;
  // A chunk has as many pictures as there are lanes, so its regions always fill whole registers.
  parallel_for(logs.count, float_lanes, threads, [&](Index begin, Index end) {
    run(pictures.subspan(begin, end - begin), recipe, unpacked_size(logs.cols), logs[begin].data());
  });
}

} // namespace pyindex
