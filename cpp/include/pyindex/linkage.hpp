// Agglomerative clustering by average linkage, along the edges of a sparse graph.
#pragma once

#include <cstdint>
#include <vector>

#include "pyindex/types.hpp"

namespace pyindex::linkage {

/// Pairs of row numbers, a pair in each row.
using Pairs = Eigen::Map<const RowMajor<std::int64_t>>;

struct Merges {
  /// For each merge in order, the cluster that stays and the one that it absorbs. A cluster is
  /// named by one of its rows.
  std::vector<std::int64_t> kept, absorbed;
  std::vector<float> links;
};

/// Merges clusters, the best-linked first, for as long as an edge has a link above `least_link`.
///
/// Row i of `means` is the mean of a cluster of `sizes[i]` >= 1 unit vectors. The link of two
/// clusters is the mean cosine between their members, which is the dot product of their means. Only
/// clusters that one of the `edges` joins are merged, and never two that hold a pair of `apart`.
/// An edge's link is computed again when its turn comes, so the order is exact where merging
/// lowers links, and close to it elsewhere. Time and memory grow with the number of edges.
Merges average(RowMajor<float> means, const std::int64_t *sizes, Pairs edges, Pairs apart,
               float least_link);

} // namespace pyindex::linkage
