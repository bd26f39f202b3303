#include "pyindex/descriptor.hpp"

#include "features.hpp"
#include "lanes.hpp"
#include "moments.hpp"
#include "parallel.hpp"
#include "pyindex/packed.hpp"
#include "pyindex/spd.hpp"

namespace pyindex {
namespace {

// The Gaussian N(m, C) as the SPD matrix [C + mm', m; m', 1], or else C alone.
void write_gaussian(const Matrix &sums, const Recipe &recipe, Eigen::Map<Matrix> out) {
  const Index last = sums.rows() - 1;
  const double share = 1 / sums(last, last);
  const double centring = recipe.with_mean ? 0 : share;
  for (Index i = 0; i < out.rows(); ++i) {
    const double mean = centring * sums(last, i);
    for (Index j = 0; j <= i; ++j)
      out(i, j) = out(j, i) = (sums(i, j) - mean * sums(last, j)) * share;
    out(i, i) += recipe.ridge;
  }
}

void write_regions(const CellMoments &cells, const Recipe &recipe, Stack<double> gaussians) {
  if (recipe.grid == 1)
    return write_gaussian(cells.at(0, 0), recipe, gaussians[0]);
  Matrix sums;
  for (Index row = 0; row < recipe.grid; ++row)
    for (Index col = 0; col < recipe.grid; ++col) {
      sums = cells.at(row, col) + cells.at(row, col + 1) + cells.at(row + 1, col) +
             cells.at(row + 1, col + 1);
      write_gaussian(sums, recipe, gaussians[row * recipe.grid + col]);
    }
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
  const Index size = unpacked_size(logs.cols), regions = logs.rows;
  // As many pictures as there are lanes fill whole registers, whatever the number of regions.
  parallel_for(logs.count, double_lanes, threads, [&](Index begin, Index end) {
    CellMoments cells(size - recipe.with_mean, recipe.side, recipe.grid + (recipe.grid > 1));
    const Index count = (end - begin) * regions;
    Eigen::VectorXd buffer(count * size * size);
    const Stack<double> gaussians{buffer.data(), count, size, size};
    for (Index i = 0; i < end - begin; ++i) {
      cells.accumulate(extract_features(pictures[begin + i], recipe).planes);
      write_regions(cells, recipe, gaussians.slice(i * regions, (i + 1) * regions));
    }
    std::vector<spd::Fault> faults(count); // Bounded features and a ridge rule out every fault.
    spd::log(gaussians, gaussians, faults.data(), 1);
    for (Index i = 0; i < count; ++i)
      pack(gaussians[i].data(), size, size, logs[begin].data() + i * logs.cols);
  });
}

} // namespace pyindex
