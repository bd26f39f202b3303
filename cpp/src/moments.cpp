#include "moments.hpp"

#include <utility>

#include "transpose.hpp"

namespace pyindex {
namespace {

// A tile of z z' has as many entries as a register has lanes. Tiles cover the lower triangle.
constexpr Index tile_rows = 4;
constexpr Index tile_cols = float_lanes / tile_rows;
// Sums are kept in float for at most this many rows, and then added to doubles. More rows need
// fewer conversions, but bring the rounding error closer to the ridge ("describe" in
// `benchmarks.speed kernels`).
constexpr Index rows_at_once = 32;

constexpr Index entries_above(Index tile_row) {
  return tile_rows * tile_rows * tile_row * (tile_row + 1) / 2;
}

void add_to(double *__restrict sums, Floats part) {
  for (Index lane = 0; lane < float_lanes; ++lane)
    sums[lane] += part[lane];
}

} // namespace

CellMoments::CellMoments(Index features, Index side, Index cells)
    : features_(features), side_(side), cells_(cells), padded_(round_up(features + 1, tile_rows)),
      strip_(rows_at_once * padded_), sums_(cells * cells, entries_above(padded_ / tile_rows)) {
  for (Index cell = 0; cell < cells; ++cell)
    cell_of_.resize(edge(cell + 1), cell);
  for (Index y = 0; y < rows_at_once; ++y)
    strip_[y * padded_ + features] = splat(1.f);
}

Index CellMoments::edge(Index cell) const {
  return (2 * cell * side_ + cells_) / (2 * cells_);
}

Index CellMoments::position(Index i, Index j) const {
  return entries_above(i / tile_rows) + j * tile_rows + i % tile_rows;
}

void CellMoments::accumulate(const std::vector<Plane> &planes) {
  sums_.setZero();
  for (Index band = 0; band < cells_; ++band)
    for (Index top = edge(band); top < edge(band + 1); top += rows_at_once) {
      const Index rows = std::min(rows_at_once, edge(band + 1) - top);
      for (Index left = 0; left < side_; left += float_lanes) {
        for (Index f = 0; f < features_; ++f)
          for (Index y = 0; y < rows; ++y)
            strip_[y * padded_ + f] = load(&planes[f](top + y, left));
        add_strip(rows, left, band * cells_);
      }
    }
}

void CellMoments::add_strip(Index rows, Index left, Index first_cell) {
  for (Index i = 0; i <= features_; i += tile_rows)
    if (i < features_)
      add_tiles<tile_rows>(i, rows, left, first_cell);
    else // Only the constant is left.
      add_tiles<1>(i, rows, left, first_cell);
}

template <Index Height>
void CellMoments::add_tiles(Index i, Index rows, Index left, Index first_cell) {
  const Index *cell_of = &cell_of_[left];
  for (Index j = 0; j < i + Height; j += tile_cols) {
    Floats tile[float_lanes] = {};
    const Floats *end = strip_.data() + rows * padded_;
    for (const Floats *z = strip_.data(); z != end; z += padded_)
      for (Index v = 0; v < tile_cols; ++v)
        for (Index u = 0; u < Height; ++u)
          tile[v * tile_rows + u] += z[i + u] * z[j + v];
    Floats run{};
    const auto join_cell = [&](Index x, Floats column) {
      run += column;
      if (x + 1 == float_lanes || cell_of[x + 1] != cell_of[x])
        add_to(&sums_(first_cell + cell_of[x], position(i, j)), std::exchange(run, Floats{}));
    };
    transpose_registers<float>([&](Index k) { return tile[k]; }, join_cell);
  }
}

} // namespace pyindex
