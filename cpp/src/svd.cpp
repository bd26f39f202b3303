#include "svd.hpp"

#include <Eigen/SVD>

namespace pyindex {

Svd::Svd(const Eigen::MatrixXd &matrix, bool with_vectors) {
  const Eigen::BDCSVD<Eigen::MatrixXd> svd(
      matrix, with_vectors ? Eigen::ComputeThinU | Eigen::ComputeThinV : 0);
  if (svd.info() != Eigen::Success)
    throw NoConvergence();
  values = svd.singularValues();
  if (with_vectors) {
    left = svd.matrixU();
    right = svd.matrixV();
  }
}

} // namespace pyindex
