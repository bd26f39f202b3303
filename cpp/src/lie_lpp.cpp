#include "pyindex/lie_lpp.hpp"

#include "parallel.hpp"
#include "pyindex/packed.hpp"
#include "small_product.hpp"

namespace pyindex::lie_lpp {
namespace {

using Padded = RowMajor<float>;

/// The difference of two packed logs, as a full matrix.
class Difference {
public:
  explicit Difference(Index size)
      : size_(size), packed_(packed_length(size)), matrix_(padded<float>(size, size)) {}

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
  const Index size = maps.rows;
  const Index kept = maps.cols;
  const Index grain = grain_for(logs.rows * size * size * size);
  parallel_for(logs.count, grain, threads, [&](Index begin, Index end) {
    Difference centred(size);
    Padded map = padded<float>(size, kept);
    Padded half = padded<float>(size, kept);
    Padded full = padded<float>(kept, kept);
    for (Index region = 0; region < logs.rows; ++region) {
      const Index offset = region * logs.cols;
      map.topLeftCorner(size, kept) = maps[region];
      for (Index i = begin; i < end; ++i) {
        multiply_transposed(centred.of(logs[i].data() + offset, mean + offset), map, size, half);
        multiply_transposed(map, half, size, full);
        pack(full, kept, reduced[i].row(region).data());
      }
    }
  });
}

void scatter(Stack<const float> logs, const float *mean, Edges edges, Stack<double> sums,
             int threads) {
  const Index size = sums.rows;
  const Index grain = grain_for(edges.count * size * size * size);
  parallel_for(logs.rows, grain, threads, [&](Index begin, Index end) {
    Difference difference(size);
    Padded square = padded<float>(size, size);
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
