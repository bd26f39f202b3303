#pragma once

#include <vector>

#include "plane.hpp"

namespace pyindex {

/// Sums of z z' over each cell of a grid, where z is a pixel's features followed by a 1.
class CellMoments {
public:
  CellMoments(Index features, Index side, Index cells);

  void accumulate(const std::vector<Plane> &planes);

  /// Only the lower triangle is valid. Its last row holds the features' sums and the pixel count.
  const Matrix &at(Index row, Index column) const { return sums_[row * cells_ + column]; }

private:
  Index edge(Index cell) const;
  void interleave(const std::vector<Plane> &planes, Index top, Index rows);
  void add_block(Index rows, Index left, Index right, Matrix &sum) const;

  Index features_, side_, cells_, stride_, rows_at_once_;
  std::vector<float> pixels_; // A few rows of the picture, with each pixel's features together.
  std::vector<Matrix> sums_;
};

} // namespace pyindex
