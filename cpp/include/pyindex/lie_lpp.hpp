// The two passes that Lie-LPP makes over the data. Equation numbers are those of Li and Lu,
// "Locally Preserving Projection on Symmetric Positive Definite Matrix Lie Group".
//
// `logs` has shape (N, R, packed_length(D)): each of N samples has one packed D x D logarithm for
// each of R regions (see packed.hpp). `mean` points to R * packed_length(D) floats, laid out as one
// sample is.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::lie_lpp {

/// Writes A' (log S - mean) A for each sample and region (eq. 12). `maps` holds each region's A and
/// has shape (R, D, d). `reduced` has shape (N, R, packed_length(d)).
void reduce(Stack<const float> logs, const float *mean, Stack<const float> maps,
            Stack<float> reduced, int threads);

/// Weighted pairs of samples, as three arrays of `count` entries. Indices lie in [0, N), except
/// that a second index of -1 stands for the mean.
struct Edges {
  const std::int64_t *first, *second;
  const double *weights;
  Index count;
};

/// Writes each region's sum over the edges of weight * (log S_first - log S_second)^2 to `sums`, of
/// shape (R, D, D). The neighbour graph's edges give S'LS of eq. 14. Edges to the mean, weighted by
/// degree, give S'DS.
void scatter(Stack<const float> logs, const float *mean, Edges edges, Stack<double> sums,
             int threads);

} // namespace pyindex::lie_lpp
