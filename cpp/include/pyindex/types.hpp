// The types and conventions that the whole library shares.
//
// Layout: matrices are dense and row-major, and a batch holds its matrices one after another with
// no padding. The caller's buffers need only the alignment of their scalar type.
// Ownership: the caller allocates every output argument, and no function keeps a pointer. Outputs
// must not overlap inputs, unless a function says otherwise.
// Preconditions: shapes and indices are not checked, and a violation is undefined behaviour.
// Threads: any function may be called from several threads at once. A `threads` argument is the
// most threads that the call uses, including the caller's, and it does not change the result.
#pragma once

#include <Eigen/Core>
#include <stdexcept>
#include <type_traits>

// Matrices that the library allocates are freed by its users, so both must use the same allocator.
// Eigen chooses one by instruction set unless the alignment is fixed. Python's modules are exempt,
// because each is compiled together with its own copy of the library.
#if !defined(PYINDEX_IN_PYTHON_MODULE) && EIGEN_MAX_ALIGN_BYTES != 64
#error "Link the CMake target pyindex::pyindex, or compile with -DEIGEN_MAX_ALIGN_BYTES=64."
#endif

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
/// Entry (r, c) of matrix i is `data[(i * rows + r) * cols + c]`. Shapes are (count, rows, cols).
template <class Scalar> struct Stack {
  Scalar *data;
  Index count, rows, cols;

  /// Returns a view of matrix i, for 0 <= i < count.
  auto operator[](Index i) const {
    using Plain = RowMajor<std::remove_const_t<Scalar>>;
    using Viewed = std::conditional_t<std::is_const_v<Scalar>, const Plain, Plain>;
    return Eigen::Map<Viewed>(data + i * rows * cols, rows, cols);
  }

  /// Returns a view of the matrices [begin, end), for 0 <= begin <= end <= count.
  Stack slice(Index begin, Index end) const {
    return {data + begin * rows * cols, end - begin, rows, cols};
  }

  operator Stack<const Scalar>() const {
    return {data, count, rows, cols};
  }
};

} // namespace pyindex
