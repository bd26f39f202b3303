#pragma once

#include <vector>

#include "lanes.hpp"
#include "plane.hpp"

namespace pyindex {

/// Sums of z z' over each cell of a grid, where z is a pixel's features followed by a 1.
///
/// A register holds neighbouring pixels, so each product is summed down a strip of columns. A
/// square tile of such sums is then transposed, and each pixel column is added to its cell.
class CellMoments {
public:
  CellMoments(Index features, Index side, Index cells);

  void accumulate(const std::vector<Plane> &planes);

  auto at(Index row, Index column) const {
    return sums_.row(row * cells_ + column);
  }

  /// Where a cell's row holds the sum of z[i] z[j], for j <= i.
  Index position(Index i, Index j) const;

private:
  Index edge(Index cell) const;
  void add_strip(Index rows, Index left, Index first_cell);
  template <Index Height> void add_tiles(Index i, Index rows, Index left, Index first_cell);

  Index features_, side_, cells_, padded_;
  std::vector<Index> cell_of_; // The cell that each column of pixels lies in.
  std::vector<Floats> strip_;  // Row after row, with each row's features together.
  Matrix sums_;
};

} // namespace pyindex
