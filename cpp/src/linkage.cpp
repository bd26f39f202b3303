#include "pyindex/linkage.hpp"

#include <algorithm>
#include <numeric>
#include <queue>

namespace pyindex::linkage {
namespace {

struct Edge {
  float link;
  std::int64_t first, second;

  auto operator<=>(const Edge &) const = default;
};

/// Disjoint sets of rows, each with the rows that it must stay apart from.
class Clusters {
public:
  Clusters(Index count, Pairs apart) : parents_(count), forbidden_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (Index pair = 0; pair < apart.rows(); ++pair) {
      forbidden_[apart(pair, 0)].push_back(apart(pair, 1));
      forbidden_[apart(pair, 1)].push_back(apart(pair, 0));
    }
  }

  std::int64_t of(std::int64_t row) {
    while (parents_[row] != row)
      row = parents_[row] = parents_[parents_[row]];
    return row;
  }

  bool may_merge(std::int64_t a, std::int64_t b) {
    if (forbidden_[a].size() > forbidden_[b].size())
      std::swap(a, b);
    return std::ranges::none_of(forbidden_[a], [&](std::int64_t row) { return of(row) == b; });
  }

  void merge(std::int64_t kept, std::int64_t absorbed) {
    parents_[absorbed] = kept;
    const auto rows = std::move(forbidden_[absorbed]);
    forbidden_[kept].insert(forbidden_[kept].end(), rows.begin(), rows.end());
  }

private:
  std::vector<std::int64_t> parents_;
  std::vector<std::vector<std::int64_t>> forbidden_;
};

} // namespace

Merges average(RowMajor<float> means, const std::int64_t *sizes, Pairs edges, Pairs apart,
               float least_link) {
  std::vector<std::int64_t> counts(sizes, sizes + means.rows());
  Clusters clusters(means.rows(), apart);
  std::priority_queue<Edge> queue;
  const auto link = [&](std::int64_t a, std::int64_t b) {
    return means.row(a).dot(means.row(b));
  };
  const auto offer = [&](const Edge &edge) {
    if (edge.link > least_link)
      queue.push(edge);
  };
  for (Index edge = 0; edge < edges.rows(); ++edge)
    offer({link(edges(edge, 0), edges(edge, 1)), edges(edge, 0), edges(edge, 1)});

  Merges merges;
  while (!queue.empty()) {
    const Edge stale = queue.top();
    while (!queue.empty() && queue.top() == stale) // Many edges come to join the same two clusters.
      queue.pop();
    auto a = clusters.of(stale.first), b = clusters.of(stale.second);
    if (a == b)
      continue;
    const float now = link(a, b);
    if (now < stale.link) {
      offer({now, std::min(a, b), std::max(a, b)});
    } else if (clusters.may_merge(a, b)) {
      if (counts[a] < counts[b])
        std::swap(a, b);
      counts[a] += counts[b];
      const float share = static_cast<float>(counts[b]) / static_cast<float>(counts[a]);
      means.row(a) += share * (means.row(b) - means.row(a));
      clusters.merge(a, b);
      merges.kept.push_back(a);
      merges.absorbed.push_back(b);
      merges.links.push_back(now);
    }
  }
  return merges;
}

} // namespace pyindex::linkage
