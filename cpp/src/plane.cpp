#include "plane.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "transpose.hpp"

namespace pyindex {
namespace {

// Neighbouring output rows share most of their inputs, so they are computed together. More rows
// save loads, but their sums must fit in registers ("describe" in `benchmarks.speed kernels`).
constexpr Index rows_at_once = 4;

/// A banded matrix. Each block of its rows mixes one run of input rows.
class Filter {
public:
  /// Row i has the weights `weight(i, j)`, normalised, for j within `radius` of `centre(i)`.
  template <class Centre, class Weight>
  Filter(Index inputs, Index outputs, double radius, Centre centre, Weight weight)
      : outputs_(outputs) {
    const double span = centre(rows_at_once - 1) - centre(0) + 2 * radius;
    weights_ = Plane::Zero(round_up(outputs, rows_at_once),
                           std::min(inputs, static_cast<Index>(span) + 1));
    for (Index i = 0; i < outputs; ++i) {
      if (i % rows_at_once == 0)
        first_.push_back(std::clamp<Index>(std::lround(std::ceil(centre(i) - radius)), 0,
                                           inputs - weights_.cols()));
      for (Index tap = 0; tap < weights_.cols(); ++tap)
        weights_(i, tap) = weight(i, first_.back() + tap);
      weights_.row(i) /= weights_.row(i).sum();
    }
  }

  /// Filter down the columns, where a register holds neighbouring pixels of one row.
  Plane operator()(const Plane &in) const {
    Plane out(outputs_, in.cols());
    const Index registers = round_up(in.cols(), float_lanes) / float_lanes;
    if (in.cols() < 2 * float_lanes)
      for (Index i = 0; i < out.rows(); ++i)
        out.row(i) = weights_.row(i).matrix() *
                     in.middleRows(first_[i / rows_at_once], weights_.cols()).matrix();
    else if (register_bytes == 64 && registers % 4 == 0 && in.cols() >= 4 * float_lanes)
      apply<4>(in, out); // Only AVX-512 has registers for so many sums.
    else if (in.cols() >= 3 * float_lanes)
      apply<3>(in, out);
    else
      apply<2>(in, out);
    return out;
  }

private:
  template <Index Registers> void apply(const Plane &in, Plane &out) const {
    const Index width = in.cols();
    const Index taps = weights_.cols();
    const Index span = Registers * float_lanes;
    for (Index start = 0; start < width; start += span)
      for (Index i = 0; i < outputs_; i += rows_at_once) {
        const Index x = std::min(start, width - span); // The last span overlaps the one before.
        const float *from = &in(first_[i / rows_at_once], x);
        const float *weights = &weights_(i, 0);
        Floats sums[rows_at_once][Registers] = {};
        for (Index tap = 0; tap < taps; ++tap, from += width)
          for (Index r = 0; r < rows_at_once; ++r)
            for (Index u = 0; u < Registers; ++u)
              sums[r][u] += weights[r * taps + tap] * load(from + u * float_lanes);
        for (Index r = 0; r < rows_at_once; ++r)
          if (i + r < outputs_)
            for (Index u = 0; u < Registers; ++u)
              store(&out(i + r, x + u * float_lanes), sums[r][u]);
      }
  }

  Index outputs_;
  std::vector<Index> first_;
  Plane weights_;
};

Filter gaussian(Index size, float sigma) {
  const Index radius = std::lround(8 * sigma + 1) / 2;
  const auto weight = [=](Index i, Index j) {
    float sum = 0; // Over pixel j and its reflections in the borders.
    for (Index shift = -round_up(radius, 2 * size); shift <= 2 * size + radius; shift += 2 * size)
      for (const Index offset : {shift + j - i, shift - 1 - j - i})
        if (const float z = static_cast<float>(offset) / sigma; std::abs(offset) <= radius)
          sum += std::exp(-z * z / 2);
    return sum;
  };
  return {size, size, static_cast<double>(radius), [](Index i) { return static_cast<double>(i); },
          weight};
}

Filter triangle(Index inputs, Index outputs) {
  const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double radius = std::max(step, 1.0);
  const auto centre = [=](Index i) {
    return (static_cast<double>(i) + 0.5) * step - 0.5;
  };
  return {inputs, outputs, radius, centre, [=](Index i, Index j) {
            return static_cast<float>(
                std::max(0.0, 1 - std::abs(static_cast<double>(j) - centre(i)) / radius));
          }};
}

// Each thread keeps about this many filters. More would take memory, and fewer would rebuild
// filters when pictures have many sizes (`benchmarks.speed builds`).
constexpr std::size_t most_cached_filters = 256;

/// Caches filters, because one takes longer to build than to apply and most pictures share a few
/// sizes.
template <class Size>
const Filter &cached_filter(Filter (*make)(Index, Size), Index inputs, Size size) {
  thread_local std::map<std::pair<Index, Size>, Filter> filters;
  if (const auto known = filters.find({inputs, size}); known != filters.end())
    return known->second;
  if (filters.size() > most_cached_filters)
    filters.clear();
  return filters.emplace(std::pair(inputs, size), make(inputs, size)).first->second;
}

Plane transposed(const Plane &in) {
  if (std::min(in.rows(), in.cols()) < float_lanes)
    return in.transpose();
  Plane out(in.cols(), in.rows());
  for (Index top = 0; top < in.rows(); top += float_lanes)
    for (Index left = 0; left < in.cols(); left += float_lanes) {
      const Index y = std::min(top, in.rows() - float_lanes);
      const Index x = std::min(left, in.cols() - float_lanes);
      transpose_registers<float>([&](Index i) { return load(&in(y + i, x)); },
                                 [&](Index j, Floats column) { store(&out(x + j, y), column); });
    }
  return out;
}

} // namespace

Plane blur(const Plane &plane, float sigma) {
  const Filter &filter = cached_filter(gaussian, plane.rows(), sigma);
  return transposed(filter(transposed(filter(plane))));
}

Plane resize(Plane plane, Index rows, Index cols) {
  if (plane.rows() != rows)
    plane = cached_filter(triangle, plane.rows(), rows)(plane);
  if (plane.cols() != cols) {
    const Filter &filter = cached_filter(triangle, plane.cols(), cols);
    plane = transposed(filter(transposed(plane)));
  }
  return plane;
}

Plane along_x(const Plane &plane, float gain) {
  const Index last = plane.cols() - 1;
  const Index inner = plane.size() - 2;
  Plane slope(plane.rows(), plane.cols());
  // All the rows are differenced as one array. The border entries, which mix two rows, are then
  // replaced.
  Eigen::ArrayXf::Map(slope.data() + 1, inner) =
      (Eigen::ArrayXf::Map(plane.data() + 2, inner) - Eigen::ArrayXf::Map(plane.data(), inner)) *
      (gain / 2);
  slope.col(0) = gain * (plane.col(1) - plane.col(0));
  slope.col(last) = gain * (plane.col(last) - plane.col(last - 1));
  return slope;
}

Plane along_y(const Plane &plane, float gain) {
  const Index last = plane.rows() - 1;
  Plane slope(plane.rows(), plane.cols());
  slope.middleRows(1, last - 1) =
      (plane.bottomRows(last - 1) - plane.topRows(last - 1)) * (gain / 2);
  slope.row(0) = gain * (plane.row(1) - plane.row(0));
  slope.row(last) = gain * (plane.row(last) - plane.row(last - 1));
  return slope;
}

} // namespace pyindex
