// Images in the form that descriptors read: planes of 8-bit brightness and colour.
#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex {

/// A prepared image has a brightness plane and JPEG's two colour differences (Cb, Cr), which may
/// have another resolution. No plane may be empty.
template <class Byte> struct PictureView {
  Stack<Byte> luma;   ///< The shape is (1, height, width).
  Stack<Byte> chroma; ///< The count is 2, or 0 for a grey image.
};

using Picture = PictureView<const std::uint8_t>;

/// Converts `pixels`, of shape (height, width, 1) for grey or (height, width, 3) for RGB, and
/// resamples them to the sizes of the planes of `out`. RGB needs two chroma planes, and grey writes
/// none.
void prepare(Stack<const std::uint8_t> pixels, PictureView<std::uint8_t> out);

/// Writes the cumulative sums of each plane along both axes, modulo 256. This undoes the
/// differencing with which planes are stored. `steps` and `planes` have the same shape.
void integrate(Stack<const std::uint8_t> steps, Stack<std::uint8_t> planes);

} // namespace pyindex
