#include "pyindex/lie_lpp.hpp"

#include "lanes.hpp"
#include "parallel.hpp"
#include "pyindex/packed.hpp"

namespace pyindex::lie_lpp {
namespace {

using Padded = RowMajor<float>;
constexpr Index row_block = 4;

Padded padded(Index rows, Index cols) {
  return Padded::Zero(round_up(rows, row_block), round_up(cols, float_lanes));
}

// out = left' * right over `depth` rows. Eigen's product spends longer than this on its set-up.
void multiply_transposed(const Padded &left, const Padded &right, Index depth, Padded &out) {
  for (Index i = 0; i < out.rows(); i += row_block)
    for (Index j = 0; j < out.cols(); j += float_lanes) {
      Floats sums[row_block] = {};
      for (Index k = 0; k < depth; ++k)
        for (Index u = 0; u < row_block; ++u)
          sums[u] += left(k, i + u) * load(&right(k, j));
      for (Index u = 0; u < row_block; ++u)
        store(&out(i + u, j), sums[u]);
    }
}

/// The difference of two packed logs, as a full matrix.
class Difference {
public:
  explicit Difference(Index size)
      : size_(size), packed_(packed_length(size)), matrix_(padded(size, size)) {}

  const Padded &of(const float *a, const float *b) {
    packed_ = Eigen::VectorXf::Map(a, packed_.size()) - Eigen::VectorXf::Map(b, packed_.size());
    unpack(packed_.data(), size_, matrix_.cols(), matrix_.data());
    return matrix_;
  }

private:
  Index size_;
  Eigen::VectorXf packed_;
  Padded matrix_;
};

} // namespace

void reduce(Stack<const float> logs, const float *mean, Stack<const float> maps,
            Stack<float> reduced, int threads) {
  const Index size = maps.rows, kept = maps.cols;
  const Index grain = grain_for(logs.rows * size * size * size);
  parallel_for(logs.count, grain, threads, [&](Index begin, Index end) {
    Difference centred(size);
    Padded map = padded(size, kept), half = padded(size, kept), full = padded(kept, kept);
    for (Index region = 0; region < logs.rows; ++region) {
      const Index offset = region * logs.cols;
      map.topLeftCorner(size, kept) = maps[region];
      for (Index i = begin; i < end; ++i) {
        multiply_transposed(centred.of(logs[i].data() + offset, mean + offset), map, size, half);
        multiply_transposed(map, half, size, full);
        pack(full.data(), kept, full.cols(), reduced[i].row(region).data());
      }
    }
  });
}

void scatter(Stack<const float> logs, const float *mean, Edges edges, Stack<double> sums,
             int threads) {
  const Index size = sums.rows, grain = grain_for(edges.count * size * size * size);
  parallel_for(logs.rows, grain, threads, [&](Index begin, Index end) {
    Difference difference(size);
    Padded square = padded(size, size);
    for (Index region = begin; region < end; ++region) {
      const Index offset = region * logs.cols;
      Matrix sum = Matrix::Zero(square.rows(), square.cols());
      for (Index e = 0; e < edges.count; ++e) {
        const float *other = edges.second[e] < 0 ? mean : logs[edges.second[e]].data();
        const Padded &step = difference.of(logs[edges.first[e]].data() + offset, other + offset);
        multiply_transposed(step, step, size, square);
        sum += edges.weights[e] * square.cast<double>();
      }
      sums[region] = sum.topLeftCorner(size, size);
    }
  });
}

} // namespace pyindex::lie_lpp
