#pragma once

#include <limits>
#include <vector>

#include "lanes.hpp"
#include "pyindex/tolerances.hpp"

namespace pyindex {

/// Diagonalises one small symmetric matrix per SIMD lane: Householder, then implicit QL.
///
/// Branches are masks, so a matrix's result never depends on its neighbours in the register.
/// Entries must be finite and scaled to about 1, because their squares are formed.
template <class Scalar> class LaneEigensolver {
public:
  using Lanes = Register<Scalar>;

  explicit LaneEigensolver(Index size);

  /// The lower triangle holds the input. After `solve`, row k is the k-th eigenvector.
  Lanes *row(Index i) {
    return &matrix_[i * stride_];
  }

  /// Returns the eigenvalues, unsorted.
  std::vector<Lanes> &values() {
    return diagonal_;
  }

  /// Computes the eigenvalues and the eigenvectors.
  void solve();

  /// Computes only the eigenvalues.
  void solve_values();

  /// Write the lower triangle of V' diag(values) V, row after row with no gaps.
  void compose(Lanes *lower);

private:
  static constexpr Scalar epsilon = std::numeric_limits<Scalar>::epsilon();
  static constexpr Scalar tiny = tolerance::negligible_entry<Scalar>;

  /// In each lane, the first and last row of the topmost block that is not yet diagonal.
  struct Blocks {
    Lanes start, end, shift; ///< The shift is Wilkinson's.
  };

  void tridiagonalise();
  void accumulate_reflections();
  Blocks first_blocks(Index first);
  template <bool Vectors> void diagonalise();
  template <bool Vectors> void sweep(Index first, const Blocks &blocks);

  Index size_, stride_;
  std::vector<Lanes> matrix_, diagonal_, off_diagonal_, reflection_scale_, scratch_;
};

} // namespace pyindex
