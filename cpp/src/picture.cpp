#include "pyindex/picture.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "plane.hpp"

namespace pyindex {
namespace {

void write(Plane plane, Stack<std::uint8_t> planes, Index index) {
  const Plane resized = resize(std::move(plane), planes.rows, planes.cols);
  const float *__restrict from = resized.data();
  std::uint8_t *__restrict to = planes[index].data();
  const Index size = resized.size();
  for (Index i = 0; i < size; ++i)
    to[i] = static_cast<std::uint8_t>(std::min(static_cast<int>(from[i] + 0.5f), 255));
}

} // namespace

void prepare(Stack<const std::uint8_t> pixels, PictureView<std::uint8_t> out) {
  const Index height = pixels.count;
  const Index width = pixels.rows;
  if (pixels.cols == 1) {
    const Stack<const std::uint8_t> grey{pixels.data, 1, height, width};
    return write(grey[0].cast<float>(), out.luma, 0);
  }
  Plane luma(height, width);
  Plane blue(height, width);
  Plane red(height, width);
  const std::uint8_t *__restrict rgb = pixels.data;
  float *__restrict y = luma.data();
  float *__restrict cb = blue.data();
  float *__restrict cr = red.data();
  for (Index i = 0; i < height * width; ++i) {
    const float r = rgb[3 * i];
    const float g = rgb[3 * i + 1];
    const float b = rgb[3 * i + 2];
    y[i] = g + 0.299f * (r - g) + 0.114f * (b - g); // Exactly g where the pixel is grey.
    cb[i] = 128 + (b - y[i]) * (1 / 1.772f);
    cr[i] = 128 + (r - y[i]) * (1 / 1.402f);
  }
  write(std::move(luma), out.luma, 0);
  write(std::move(blue), out.chroma, 0);
  write(std::move(red), out.chroma, 1);
}

void integrate(Stack<const std::uint8_t> steps, Stack<std::uint8_t> planes) {
  const Index width = steps.cols;
  for (Index row = 0; row < steps.count * steps.rows; ++row) {
    const std::uint8_t *from = steps.data + row * width;
    std::uint8_t *to = planes.data + row * width;
    std::partial_sum(from, from + width, to);
    if (row % steps.rows)
      std::transform(to, to + width, to - width, to, std::plus{});
  }
}

} // namespace pyindex
