#include "pyindex/matching.hpp"

#include <algorithm>
#include <limits>

#include "parallel.hpp"
#include "pyindex/tolerances.hpp"

namespace pyindex {
namespace {

constexpr double no_score = -std::numeric_limits<double>::infinity();

// A row is compared with only this many of its group's latest prototypes, which keeps the work
// linear. More would find fewer duplicate prototypes and build more slowly (`benchmarks.speed
// looks`).
constexpr Index prototypes_compared = 32;

// The cosine is computed from the distance, which separates near duplicates. A float dot product
// would round their cosines to 1.
double cosine(const Vectors &probes, Index probe, const Vectors &vectors, Index row) {
  return 1 - 0.5 * (probes.row(probe) - vectors.row(row)).squaredNorm();
}

// Candidates lie anywhere in a large array, and fetching one takes longer than scoring it.
// Prefetching further ahead hides more latency, but may evict rows before their use
// (`benchmarks.speed hard`).
constexpr Index prefetch_distance = 4;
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

Prototypes find_prototypes(Vectors vectors, Groups groups, Index count, float closeness) {
  // There is room for one prototype per row. Pages that are never written take no memory.
  RowMajor<float> sums(groups.starts[count], vectors.cols());
  Eigen::VectorXf lengths(sums.rows());
  Eigen::VectorX<std::int64_t> owners(sums.rows());
  Index found = 0;
  for (Index group = 0; group < count; ++group) {
    const Index first = found;
    for (Index m = groups.starts[group]; m < groups.starts[group + 1]; ++m) {
      const auto row = vectors.row(groups.members[m]);
      Index chosen = found;
      float best = closeness;
      for (Index prototype = std::max(first, found - prototypes_compared); prototype < found;
           ++prototype)
        if (const float similarity = sums.row(prototype).dot(row) / lengths[prototype];
            similarity >= best) {
          chosen = prototype;
          best = similarity;
        }
      if (chosen == found) {
        sums.row(chosen).setZero();
        owners[found++] = group;
      }
      sums.row(chosen) += row;
      lengths[chosen] = std::max(sums.row(chosen).norm(), tolerance::smallest_norm);
    }
  }
  sums.conservativeResize(found, Eigen::NoChange);
  for (Index prototype = 0; prototype < found; ++prototype)
    sums.row(prototype) /= lengths[prototype];
  return {std::move(sums), owners.head(found)};
}

Nearest nearest_rows(Vectors probes, Vectors vectors, Indices candidates, Index count,
                     int threads) {
  const Index cols = candidates.cols();
  Nearest nearest{{probes.rows(), count}, {probes.rows(), count}};
  const Index grain = grain_for(8 * cols * vectors.cols());
  parallel_for(probes.rows(), grain, threads, [&](Index begin, Index end) {
    std::vector<std::pair<double, Index>> ranked(cols); // Ties go to the lower row.
    for (Index i = begin; i < end; ++i) {
      for (Index c = 0; c < cols; ++c) {
        if (c + prefetch_distance < cols && candidates(i, c + prefetch_distance) >= 0)
          prefetch(vectors, candidates(i, c + prefetch_distance));
        const Index row = candidates(i, c);
        ranked[c] = {row < 0 ? -no_score : -cosine(probes, i, vectors, row), row};
      }
      std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
      for (Index c = 0; c < count; ++c) {
        nearest.cosines(i, c) = -ranked[c].first;
        nearest.ids(i, c) = ranked[c].second;
      }
    }
  });
  return nearest;
}

Nearest first_distinct(Indices labels, Eigen::Map<const Matrix> cosines, Index count) {
  Nearest distinct{Matrix::Constant(labels.rows(), count, no_score),
                   RowMajor<std::int64_t>::Constant(labels.rows(), count, -1)};
  std::vector<std::int64_t> seen; // This stays sorted.
  for (Index i = 0; i < labels.rows(); ++i) {
    seen.clear();
    for (Index c = 0; c < labels.cols() && std::ssize(seen) < count; ++c) {
      const auto place = std::lower_bound(seen.begin(), seen.end(), labels(i, c));
      if (place == seen.end() || *place != labels(i, c)) {
        distinct.ids(i, std::ssize(seen)) = labels(i, c);
        distinct.cosines(i, std::ssize(seen)) = cosines(i, c);
        seen.insert(place, labels(i, c));
      }
    }
  }
  return distinct;
}

GroupScores score_groups(Vectors probes, Vectors vectors, Groups groups, Indices candidates,
                         int threads) {
  const Index rows = candidates.rows();
  const Index cols = candidates.cols();
  const RowMajor<double> none = RowMajor<double>::Constant(rows, cols, no_score);
  GroupScores scores{none, none, RowMajor<std::int64_t>::Constant(rows, cols, -1)};
  parallel_for(rows, grain_for(32 * cols * vectors.cols()), threads, [&](Index begin, Index end) {
    std::vector<std::pair<Index, Index>> pairs; // A candidate's column, and one of its rows.
    for (Index i = begin; i < end; ++i) {
      pairs.clear();
      for (Index c = 0; c < cols; ++c)
        if (const Index group = candidates(i, c); group >= 0)
          for (Index m = groups.starts[group]; m < groups.starts[group + 1]; ++m)
            pairs.emplace_back(c, groups.members[m]);
      for (Index p = 0; p < std::ssize(pairs); ++p) {
        if (p + prefetch_distance < std::ssize(pairs))
          prefetch(vectors, pairs[p + prefetch_distance].second);
        const auto [c, row] = pairs[p];
        const double score = cosine(probes, i, vectors, row);
        scores.total(i, c) = scores.nearest_row(i, c) < 0 ? score : scores.total(i, c) + score;
        if (score > scores.nearest(i, c)) {
          scores.nearest(i, c) = score;
          scores.nearest_row(i, c) = row;
        }
      }
    }
  });
  return scores;
}

} // namespace pyindex
