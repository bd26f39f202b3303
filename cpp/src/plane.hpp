// One channel of an image, and the separable filters that act on it.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex {

using Plane = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A Gaussian blur cut off at four sigma, with mirrored borders. The plane is square.
Plane blur(const Plane &plane, float sigma);

/// Bilinear resampling whose footprint widens when it shrinks, so nothing aliases.
Plane resize(Plane plane, Index rows, Index cols);

/// Central differences, one-sided at the borders.
Plane along_x(const Plane &plane, float gain = 1);
Plane along_y(const Plane &plane, float gain = 1);

} // namespace pyindex
