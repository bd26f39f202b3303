// Eigen's SVD takes a third of the whole build to compile, so it is instantiated in one place.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex {

struct Svd {
  Eigen::VectorXd values; ///< Descending.
  Eigen::MatrixXd left, right;

  explicit Svd(const Eigen::MatrixXd &matrix, bool with_vectors = false);
};

} // namespace pyindex
