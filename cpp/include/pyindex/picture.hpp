#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex {

/// A prepared image: brightness, and JPEG's two colour differences (Cb, Cr) on a grid of their own.
template <class Byte> struct PictureView {
  Stack<Byte> luma;   ///< One plane.
  Stack<Byte> chroma; ///< Two planes, or none for a grey image.
};

using Picture = PictureView<const std::uint8_t>;

/// Resample `pixels` (rows x columns x 1 or 3 channels) to the sizes of the planes of `out`.
void prepare(Stack<const std::uint8_t> pixels, PictureView<std::uint8_t> out);

/// Add up each plane down and across, modulo 256: the inverse of differencing it both ways.
void integrate(Stack<const std::uint8_t> steps, Stack<std::uint8_t> planes);

} // namespace pyindex
