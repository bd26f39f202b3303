#include "moments.hpp"

#include "transpose.hpp"

namespace pyindex {
namespace {

constexpr Index accumulators = 8; // Enough to hide a multiply-add's latency.
// Single precision is summed over this many pixels at most, to stay far below the ridge.
constexpr Index pixels_at_once = 128;

void add_to(double *sums, Floats part) {
  for (Index lane = 0; lane < float_lanes; ++lane)
    sums[lane] += part[lane];
}

} // namespace

CellMoments::CellMoments(Index features, Index side, Index cells)
    : features_(features), side_(side), cells_(cells),
      stride_(round_up(features, std::max(float_lanes, accumulators))),
      rows_at_once_(std::clamp<Index>(pixels_at_once * cells / side, 1, 12)),
      pixels_(rows_at_once_ * side * stride_ + accumulators),
      sums_(cells * cells, Matrix(features + 1, stride_ + 1)) {}

Index CellMoments::edge(Index cell) const { return (2 * cell * side_ + cells_) / (2 * cells_); }

void CellMoments::accumulate(const std::vector<Plane> &planes) {
  for (Matrix &sum : sums_)
    sum.setZero();
  for (Index band = 0; band < cells_; ++band)
    for (Index top = edge(band); top < edge(band + 1); top += rows_at_once_) {
      const Index rows = std::min(rows_at_once_, edge(band + 1) - top);
      interleave(planes, top, rows);
      for (Index cell = 0; cell < cells_; ++cell)
        add_block(rows, edge(cell), edge(cell + 1), sums_[band * cells_ + cell]);
    }
}

void CellMoments::interleave(const std::vector<Plane> &planes, Index top, Index rows) {
  for (Index first = 0; first < features_; first += float_lanes)
    for (Index pixel = 0; pixel < rows * side_; pixel += float_lanes)
      transpose_registers<float>(
          [&](Index f) {
            return first + f < features_ ? load(planes[first + f].data() + top * side_ + pixel)
                                         : Floats{};
          },
          [&](Index p, Floats features) {
            store(&pixels_[(pixel + p) * stride_ + first], features);
          });
}

void CellMoments::add_block(Index rows, Index left, Index right, Matrix &sum) const {
  for (Index j = 0; j < features_; j += float_lanes) {
    Floats total{};
    for (Index i = j; i < features_; i += accumulators) {
      Floats products[accumulators] = {};
      total = Floats{};
      for (Index y = 0; y < rows; ++y) {
        const float *pixel = &pixels_[(y * side_ + left) * stride_];
        for (Index x = left; x < right; ++x, pixel += stride_) {
          const Floats z = load(pixel + j);
          total += z;
          for (Index u = 0; u < accumulators; ++u)
            products[u] += pixel[i + u] * z;
        }
      }
      for (Index u = 0; u < accumulators; ++u)
        if (i + u < features_)
          add_to(&sum(i + u, j), products[u]);
    }
    add_to(&sum(features_, j), total);
  }
  sum(features_, features_) += static_cast<double>(rows * (right - left));
}

} // namespace pyindex
