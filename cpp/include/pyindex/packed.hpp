// A packed symmetric matrix is its upper triangle, row by row, times sqrt(2) off the diagonal.
// The dot product of two packed matrices is then their Frobenius product.
#pragma once

#include <cmath>
#include <numbers>

#include "pyindex/types.hpp"

namespace pyindex {

/// Returns the number of entries in a packed `size` x `size` matrix.
constexpr Index packed_length(Index size) {
  return size * (size + 1) / 2;
}

/// Inverts `packed_length`. `length` must be a value that it returns.
inline Index unpacked_size(Index length) {
  return static_cast<Index>(std::sqrt(2.0 * static_cast<double>(length)));
}

/// Writes packed_length(size) floats to `packed`. It calls `entry(i, j)` only for j >= i.
template <class Entries> void pack(const Entries &entry, Index size, float *packed) {
  using Scalar = std::decay_t<decltype(entry(0, 0))>;
  for (Index i = 0; i < size; ++i) {
    *packed++ = static_cast<float>(entry(i, i));
    for (Index j = i + 1; j < size; ++j)
      *packed++ = static_cast<float>(entry(i, j) * std::numbers::sqrt2_v<Scalar>);
  }
}

/// Reads packed_length(size) floats and writes both triangles of a row-major matrix, whose rows
/// start `stride` >= `size` entries apart.
template <class Scalar> void unpack(const float *packed, Index size, Index stride, Scalar *matrix) {
  for (Index i = 0; i < size; ++i) {
    matrix[i * stride + i] = *packed++;
    for (Index j = i + 1; j < size; ++j)
      matrix[i * stride + j] = matrix[j * stride + i] =
          *packed++ * (std::numbers::sqrt2_v<Scalar> / 2);
  }
}

} // namespace pyindex
