// The two passes of Lie-LPP over the data. A sample is a matrix with one packed log per region.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::lie_lpp {

/// A' (log S - mean) A for each sample and region (eq. 12), with one D x d map A per region.
void reduce(Stack<const float> logs, const float *mean, Stack<const float> maps,
            Stack<float> reduced, int threads);

/// Weighted pairs of samples. A second index of -1 stands for the mean.
struct Edges {
  const std::int64_t *first, *second;
  const double *weights;
  Index count;
};

/// The sum over the edges of weight * (log S_first - log S_second)^2, for each region. The graph's
/// edges give S'LS of eq. 14, and edges to the mean, weighted by degree, give S'DS.
void scatter(Stack<const float> logs, const float *mean, Edges edges, Stack<double> sums,
             int threads);

} // namespace pyindex::lie_lpp
