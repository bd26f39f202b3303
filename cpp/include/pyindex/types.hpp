// The memory layout of the whole library: dense, row-major, and batches laid end to end.
#pragma once

#include <Eigen/Core>
#include <stdexcept>

namespace pyindex {

using Index = Eigen::Index;

template <class Scalar>
using RowMajor = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

using Matrix = RowMajor<double>;

/// An iterative decomposition failed. Any function that decomposes a matrix may throw it.
struct NoConvergence : std::runtime_error {
  NoConvergence()
      : std::runtime_error("the decomposition of a matrix did not converge. Look for extreme "
                           "values in the input, and rescale it.") {}
};

/// A view of `count` matrices of one shape, in memory that the caller owns.
template <class Scalar> struct Stack {
  Scalar *data;
  Index count, rows, cols;

  auto operator[](Index i) const {
    using Plain = RowMajor<std::remove_const_t<Scalar>>;
    using Viewed = std::conditional_t<std::is_const_v<Scalar>, const Plain, Plain>;
    return Eigen::Map<Viewed>(data + i * rows * cols, rows, cols);
  }

  Stack slice(Index begin, Index end) const {
    return {data + begin * rows * cols, end - begin, rows, cols};
  }

  operator Stack<const Scalar>() const {
    return {data, count, rows, cols};
  }
};

} // namespace pyindex
