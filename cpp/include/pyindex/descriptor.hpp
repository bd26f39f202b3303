// Region covariance descriptors. Each pixel gets a vector of features, each region of a grid gets
// the Gaussian of its pixels' features, and each Gaussian becomes the logarithm of an SPD matrix.
#pragma once

#include <span>
#include <vector>

#include "pyindex/picture.hpp"

namespace pyindex {

/// The features of a pixel. Indexes store these names, so they must not change.
enum class Family {
  aligned, ///< Position and signed derivatives, divided by the local contrast to ignore lighting.
  object,  ///< Position, brightness and rotation-invariant derivatives.
  texture, ///< Brightness and the derivatives' magnitudes, divided by the local contrast.
  tuzel,   ///< Position, brightness, and absolute first and second derivatives (Tuzel, 2006).
  patches, ///< The raw brightness of the 5 x 5 pixels around each pixel.
};

/// The parameters that define a descriptor.
struct Recipe {
  Family family;
  /// The picture is resampled to side x side pixels. This is a multiple of 16, from 16 to 512.
  Index side;
  /// Derivatives are taken after Gaussian blurs of these sigmas, in pixels, each in (0, 100).
  std::vector<float> scales;
  /// There are grid x grid regions, with 0 < grid < side. Neighbours overlap by half.
  Index grid;
  /// This positive number is added to every eigenvalue before the logarithm is taken.
  double ridge;
  /// Whether to add two chromaticity features, which are zero for a grey picture.
  bool colour;
  /// Whether to append a constant feature, so that the matrix holds the mean as well.
  bool with_mean;
};

/// Returns the sign that each feature takes when the picture is mirrored left to right, or 0 if
/// mirroring turns it into another feature. The result's length is the size D of the descriptor's
/// matrices.
std::vector<float> mirror_signs(const Recipe &recipe);

/// Writes one packed logarithm for each picture and region, with the regions in row-major order.
/// `logs` has shape (pictures.size(), grid * grid, packed_length(D)), with D as in `mirror_signs`.
void describe(std::span<const Picture> pictures, const Recipe &recipe, Stack<float> logs,
              int threads);

} // namespace pyindex
