#pragma once

#include "plane.hpp"
#include "pyindex/descriptor.hpp"

namespace pyindex {

/// The features of every pixel, a plane each.
struct Features {
  std::vector<Plane> planes;
  std::vector<float> mirror_signs;

  void add(Plane plane, float mirror_sign = 1) {
    planes.push_back(std::move(plane));
    mirror_signs.push_back(mirror_sign);
  }
};

Features extract_features(const Picture &picture, const Recipe &recipe);

} // namespace pyindex
