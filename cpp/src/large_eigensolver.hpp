#pragma once

#include "pyindex/types.hpp"

namespace pyindex {

/// The eigenvalues unsorted, and their vectors as columns.
struct Eigensystem {
  Eigen::VectorXd values;
  Eigen::MatrixXd vectors;
};

/// Diagonalises one symmetric matrix with entries up to about 1, by divide and conquer. Its work is
/// matrix products, where that of Eigen's solver is single rotations. Errors are relative to the
/// largest eigenvalue.
Eigensystem solve_large(const Eigen::MatrixXd &matrix);

/// Uses Eigen's QR iteration, which keeps small eigenvalues accurate if the diagonal is descending.
Eigensystem solve_graded(const Eigen::MatrixXd &matrix);

} // namespace pyindex
