// Products of matrices so small that Eigen would spend longer on its set-up than on the sums.
#pragma once

#include "lanes.hpp"

namespace pyindex {

// This many output rows are summed at once. More rows reuse each load more often, but need more
// registers and padding ("20-frame windows" in `benchmarks.speed kernels`).
inline constexpr Index row_block = 8;

enum class Part {
  whole,
  upper
};

/// Returns a zero matrix, rounded up to whole blocks of rows and whole registers of columns.
template <class Scalar> RowMajor<Scalar> padded(Index rows, Index cols) {
  const Index lanes = lanes_of<Scalar>;
  return RowMajor<Scalar>::Zero(round_up(rows, row_block),
                                round_up(cols, std::max(lanes, row_block)));
}

/// Computes out = left' * right over their first `depth` rows. All three come from `padded`.
template <class Scalar>
void multiply_transposed(const RowMajor<Scalar> &left, const RowMajor<Scalar> &right, Index depth,
                         RowMajor<Scalar> &out, Part part = Part::whole) {
  const Index lanes = lanes_of<Scalar>;
  for (Index i = 0; i < out.rows(); i += row_block)
    for (Index j = part == Part::upper ? i / lanes * lanes : 0; j < out.cols(); j += lanes) {
      Register<Scalar> sums[row_block] = {};
      const Scalar *factors = left.data() + i;
      const Scalar *row = right.data() + j;
      for (Index k = 0; k < depth; ++k, factors += left.cols(), row += right.cols())
        for (Index u = 0; u < row_block; ++u)
          sums[u] += factors[u] * load(row);
      for (Index u = 0; u < row_block; ++u)
        store(&out(i + u, j), sums[u]);
    }
}

} // namespace pyindex
