#pragma once

#include "lanes.hpp"

namespace pyindex {

/// Transpose a square of registers: `get(i)` gives row i, and `put(j, column)` takes column j.
template <class Scalar, class Get, class Put> void transpose_registers(Get get, Put put) {
  constexpr int lanes = lanes_of<Scalar>;
  Eigen::Matrix<Scalar, lanes, lanes> tile;
  for (Index i = 0; i < lanes; ++i)
    store(&tile(0, i), get(i));
  tile.transposeInPlace();
  for (Index j = 0; j < lanes; ++j)
    put(j, load(&tile(0, j)));
}

} // namespace pyindex
