#pragma once

#include <vector>

#include "lanes.hpp"

namespace pyindex {

/// Diagonalises one small symmetric matrix per SIMD lane: Householder, then implicit QL.
///
/// Branches are masks, so a matrix's result never depends on its neighbours in the register.
/// Entries must be finite and scaled to about 1, because their squares are formed.
class LaneEigensolver {
public:
  explicit LaneEigensolver(Index size);

  /// The lower triangle holds the input. After `solve`, row k is the k-th eigenvector.
  Doubles *row(Index i) { return &matrix_[i * stride_]; }

  /// The eigenvalues, in no order.
  std::vector<Doubles> &values() { return diagonal_; }

  void solve();
  void solve_values();

  /// Write the lower triangle of V' diag(values) V, row after row with no gaps.
  void compose(Doubles *lower);

private:
  void tridiagonalise();
  void accumulate_reflections();
  template <bool Vectors> void diagonalise();
  template <bool Vectors> void sweep(Index first, Index last, Doubles block_end);

  Index size_, stride_;
  std::vector<Doubles> matrix_, diagonal_, off_diagonal_, reflection_scale_, scratch_;
};

} // namespace pyindex
