#include "plane.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "lanes.hpp"

namespace pyindex {
namespace {

/// A banded matrix: output row i mixes `taps` input rows, starting at first[i].
class Filter {
public:
  Filter(Index inputs, Index outputs, Index taps)
      : inputs_(inputs), first_(outputs), weights_(Plane::Zero(outputs, std::min(taps, inputs))) {}

  static Filter gaussian(Index size, float sigma) {
    const Index radius = std::lround(8 * sigma + 1) / 2;
    Filter filter(size, size, 2 * radius + 1);
    for (Index i = 0; i < size; ++i) {
      filter.start_at(i, i - radius);
      for (Index offset = -radius; offset <= radius; ++offset) {
        const Index wrapped = ((i + offset) % (2 * size) + 2 * size) % (2 * size);
        const float z = static_cast<float>(offset) / sigma;
        filter.weight(i, std::min(wrapped, 2 * size - 1 - wrapped)) += std::exp(-z * z / 2);
      }
    }
    return filter.normalised();
  }

  static Filter triangle(Index inputs, Index outputs) {
    const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
    const double radius = std::max(step, 1.0);
    Filter filter(inputs, outputs, static_cast<Index>(std::ceil(2 * radius)));
    for (Index i = 0; i < outputs; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * step - 0.5;
      filter.start_at(i, static_cast<Index>(std::floor(centre - radius)) + 1);
      for (Index j = filter.first_[i]; j < filter.first_[i] + filter.weights_.cols(); ++j)
        filter.weight(i, j) = static_cast<float>(
            std::max(0.0, 1 - std::abs(static_cast<double>(j) - centre) / radius));
    }
    return filter.normalised();
  }

  /// Filter down the columns, where a register holds neighbouring pixels of one row.
  Plane operator()(const Plane &in) const {
    Plane out(weights_.rows(), in.cols());
    const Index width = in.cols();
    // As many registers as divide the row: each is a sum that does not wait for the others.
    if (width % (8 * float_lanes) == 0)
      apply<8>(in, out);
    else if (width % (6 * float_lanes) == 0)
      apply<6>(in, out);
    else if (width % (3 * float_lanes) == 0)
      apply<3>(in, out);
    else if (width >= 4 * float_lanes)
      apply<4>(in, out);
    else if (width >= 2 * float_lanes)
      apply<2>(in, out);
    else
      for (Index i = 0; i < out.rows(); ++i)
        out.row(i) = weights_.row(i).matrix() * in.middleRows(first_[i], weights_.cols()).matrix();
    return out;
  }

private:
  void start_at(Index i, Index first) {
    first_[i] = std::clamp<Index>(first, 0, inputs_ - weights_.cols());
  }

  float &weight(Index i, Index input) { return weights_(i, input - first_[i]); }

  Filter &normalised() {
    weights_.colwise() /= weights_.rowwise().sum().eval();
    return *this;
  }

  template <Index Registers> void apply(const Plane &in, Plane &out) const {
    const Index width = in.cols(), taps = weights_.cols(), span = Registers * float_lanes;
    for (Index i = 0; i < out.rows(); ++i)
      for (Index start = 0; start < width; start += span) {
        const Index x = std::min(start, width - span); // The last span overlaps the one before.
        const float *from = &in(first_[i], x), *weights = &weights_(i, 0);
        Floats sums[Registers] = {};
        for (Index tap = 0; tap < taps; ++tap, from += width)
          for (Index u = 0; u < Registers; ++u)
            sums[u] += weights[tap] * load(from + u * float_lanes);
        for (Index u = 0; u < Registers; ++u)
          store(&out(i, x + u * float_lanes), sums[u]);
      }
  }

  Index inputs_;
  std::vector<Index> first_;
  Plane weights_;
};

Plane transposed(Plane plane) {
  plane.transposeInPlace();
  return plane;
}

} // namespace

Plane blur(const Plane &plane, float sigma) {
  thread_local std::map<std::pair<Index, float>, Filter> filters;
  const std::pair key(plane.rows(), sigma);
  if (!filters.contains(key))
    filters.emplace(key, Filter::gaussian(plane.rows(), sigma));
  const Filter &filter = filters.at(key);
  return transposed(filter(transposed(filter(plane))));
}

Plane resize(Plane plane, Index rows, Index cols) {
  if (plane.rows() != rows)
    plane = Filter::triangle(plane.rows(), rows)(plane);
  if (plane.cols() != cols) {
    const Filter filter = Filter::triangle(plane.cols(), cols);
    plane = transposed(filter(transposed(std::move(plane))));
  }
  return plane;
}

Plane along_x(const Plane &plane) {
  const Index last = plane.cols() - 1, inner = plane.size() - 2;
  Plane slope(plane.rows(), plane.cols());
  // One run over all the rows; the entries that straddle two of them are then put right.
  Eigen::ArrayXf::Map(slope.data() + 1, inner) =
      (Eigen::ArrayXf::Map(plane.data() + 2, inner) - Eigen::ArrayXf::Map(plane.data(), inner)) *
      0.5f;
  slope.col(0) = plane.col(1) - plane.col(0);
  slope.col(last) = plane.col(last) - plane.col(last - 1);
  return slope;
}

Plane along_y(const Plane &plane) {
  const Index last = plane.rows() - 1;
  Plane slope(plane.rows(), plane.cols());
  slope.middleRows(1, last - 1) = (plane.bottomRows(last - 1) - plane.topRows(last - 1)) * 0.5f;
  slope.row(0) = plane.row(1) - plane.row(0);
  slope.row(last) = plane.row(last) - plane.row(last - 1);
  return slope;
}

} // namespace pyindex
