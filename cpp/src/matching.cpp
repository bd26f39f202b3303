#include "pyindex/matching.hpp"

#include <limits>

#include "parallel.hpp"

namespace pyindex {
namespace {

constexpr double nothing = -std::numeric_limits<double>::infinity();

// From the distance, which tells near twins apart where a float dot product rounds both to 1.
double cosine(const Vectors &probes, Index probe, const Vectors &vectors, Index row) {
  return 1 - 0.5 * (probes.row(probe) - vectors.row(row)).squaredNorm();
}

// Candidates lie anywhere in a large array, and fetching one takes longer than scoring it.
void prefetch(const Vectors &vectors, Index row) {
  for (Index j = 0; j < vectors.cols(); j += 16)
    __builtin_prefetch(vectors.data() + row * vectors.cols() + j);
}

} // namespace

template <class Scalar>
RowMajor<Scalar> reduce_groups(Eigen::Map<const RowMajor<Scalar>> rows, Groups groups, Index count,
                               bool largest) {
  RowMajor<Scalar> reduced = RowMajor<Scalar>::Zero(count, rows.cols());
  for (Index group = 0; group < count; ++group) {
    Scalar *__restrict out = reduced.row(group).data();
    for (Index m = groups.starts[group]; m < groups.starts[group + 1]; ++m) {
      const Scalar *__restrict row = rows.row(groups.members[m]).data();
      if (largest && m > groups.starts[group])
        for (Index j = 0; j < rows.cols(); ++j)
          out[j] = out[j] > row[j] ? out[j] : row[j];
      else
        for (Index j = 0; j < rows.cols(); ++j)
          out[j] += row[j];
    }
  }
  return reduced;
}

template RowMajor<float> reduce_groups(Eigen::Map<const RowMajor<float>>, Groups, Index, bool);
template RowMajor<double> reduce_groups(Eigen::Map<const RowMajor<double>>, Groups, Index, bool);

RowMajor<double> score_rows(Vectors probes, Vectors vectors, Indices candidates, int threads) {
  RowMajor<double> scores(candidates.rows(), candidates.cols());
  const Index grain = grain_for(8 * candidates.cols() * vectors.cols());
  parallel_for(probes.rows(), grain, threads, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      for (Index c = 0; c < candidates.cols(); ++c) {
        if (c + 2 < candidates.cols() && candidates(i, c + 2) >= 0)
          prefetch(vectors, candidates(i, c + 2));
        const Index row = candidates(i, c);
        scores(i, c) = row < 0 ? nothing : cosine(probes, i, vectors, row);
      }
  });
  return scores;
}

GroupScores score_groups(Vectors probes, Vectors vectors, Groups groups, Indices candidates,
                         int threads) {
  const Index rows = candidates.rows(), cols = candidates.cols();
  GroupScores scores{RowMajor<double>(rows, cols), RowMajor<double>(rows, cols),
                     RowMajor<std::int64_t>(rows, cols)};
  parallel_for(rows, grain_for(32 * cols * vectors.cols()), threads, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      for (Index c = 0; c < cols; ++c) {
        const Index group = candidates(i, c);
        const Index first = group < 0 ? 0 : groups.starts[group];
        const Index last = group < 0 ? 0 : groups.starts[group + 1];
        double total = first < last ? 0 : nothing, nearest = nothing;
        Index nearest_row = -1;
        for (Index m = first; m < last; ++m) {
          const double score = cosine(probes, i, vectors, groups.members[m]);
          total += score;
          if (score > nearest)
            nearest = score, nearest_row = groups.members[m];
        }
        scores.total(i, c) = total;
        scores.nearest(i, c) = nearest;
        scores.nearest_row(i, c) = nearest_row;
      }
  });
  return scores;
}

} // namespace pyindex
