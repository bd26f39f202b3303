// SPD matrices as a Lie group under the log-Euclidean metric (Li and Lu, section 2).
#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex::spd {

/// Why a matrix has no result. Its output is then unspecified; the others' are good.
/// `ill_conditioned` does come with a log, but rounding may have set its smallest eigenvalues.
enum class Fault : std::uint8_t {
  none,
  not_finite,
  not_symmetric,
  indefinite,
  zero,
  overflow,
  ill_conditioned
};

/// Matrix logs; `in` and `out` may be the same. An eigenvalue that rounding has left at or just
/// below zero counts as machine epsilon times the largest, so a singular covariance has a log.
void log(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

/// Exponentials of symmetric matrices; `in` and `out` may be the same.
void exp(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

/// log(1 + G) / G of Gram matrices, which is 1 on their null spaces.
void log1p_ratio(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

// The group is flat: each of these takes logs, and is one line of Euclidean geometry on them.

/// ||log A - log B||, the root of eq. 5.
double distance(Eigen::Ref<const Matrix> log_a, Eigen::Ref<const Matrix> log_b);

/// exp(log A + log B), matrix by matrix.
void product(Stack<const double> logs_a, Stack<const double> logs_b, Stack<double> out,
             Fault *faults, int threads);

/// exp(sum of weight * log S), for weights that add up to 1.
Matrix mean(Stack<const double> logs, const double *weights);

} // namespace pyindex::spd
