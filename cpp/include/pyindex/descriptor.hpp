// A picture becomes per-pixel features, their Gaussians over a grid of regions, and matrix logs.
#pragma once

#include <span>
#include <vector>

#include "pyindex/picture.hpp"

namespace pyindex {

enum class Family {
  aligned, ///< Position, and signed derivatives over the local contrast: ignores the lighting.
  object,  ///< Position, brightness, and derivatives that ignore rotation.
  texture, ///< Brightness, and the derivatives' strengths over the local contrast.
  tuzel,   ///< Position, brightness, and absolute first and second derivatives (Tuzel, 2006).
  patches, ///< The raw brightness of the 5 x 5 pixels around each pixel.
};

struct Recipe {
  Family family;
  Index side;                ///< The picture is resampled to side x side, a multiple of 16.
  std::vector<float> scales; ///< The blurs at which derivatives are taken.
  Index grid;                ///< Regions per side. Neighbours overlap by half.
  double ridge;
  bool colour;    ///< Add two chromaticities, which are zero for a grey picture.
  bool with_mean; ///< Append a constant feature, so that the matrix holds the mean as well.
};

/// For each row of a descriptor, the sign that its feature takes in the mirrored picture.
std::vector<float> mirror_signs(const Recipe &recipe);

/// One packed log per picture and region, regions row by row.
void describe(std::span<const Picture> pictures, const Recipe &recipe, Stack<float> logs,
              int threads);

} // namespace pyindex
