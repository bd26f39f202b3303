// Symmetric positive definite (SPD) matrices as a Lie group under the log-Euclidean metric.
// See section 2.2 of Li and Lu, "Locally Preserving Projection on Symmetric Positive Definite
// Matrix Lie Group".
//
// Every stack here has shape (N, D, D) with D >= 1, and `faults` has room for N entries.
#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex::spd {

/// What was wrong with one matrix of a batch. The output for a faulty matrix is unspecified, except
/// after `ill_conditioned`. The other matrices of the batch are not affected.
enum class Fault : std::uint8_t {
  none,            ///< The result is valid.
  not_finite,      ///< An entry is NaN or infinite.
  not_symmetric,   ///< The asymmetry exceeds `tolerance::input_rounding`.
  indefinite,      ///< An eigenvalue is negative by more than `tolerance::input_rounding`.
  zero,            ///< Every entry is zero.
  overflow,        ///< An eigenvalue exceeds `tolerance::largest_exponent`.
  ill_conditioned, ///< There is a log, but rounding may have decided its smallest eigenvalues.
};

/// Writes the logarithm U diag(log l) U' of each matrix U diag(l) U'. `in` and `out` may be the
/// same. An eigenvalue that rounding has left at or just below zero counts as machine epsilon times
/// the largest, so a singular covariance has a logarithm.
void log(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

/// Writes the exponential of each symmetric matrix. `in` and `out` may be the same.
void exp(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

/// Writes log(I + G) / G, which is 1 on the null space of G, for each positive semidefinite G.
/// `in` and `out` may be the same.
void log1p_ratio(Stack<const double> in, Stack<double> out, Fault *faults, int threads);

// The group is flat, so the functions below take logarithms, as `log` writes them.

/// Returns the geodesic distance ||log A - log B|| in the Frobenius norm, the square root of eq. 5.
/// Both arguments are D x D.
double distance(Eigen::Ref<const Matrix> log_a, Eigen::Ref<const Matrix> log_b);

/// Writes the group product exp(log A + log B) of each pair. The three stacks have one shape.
void product(Stack<const double> logs_a, Stack<const double> logs_b, Stack<double> out,
             Fault *faults, int threads);

/// Returns the D x D weighted mean exp(sum of weight * log S) of N >= 1 finite logarithms.
/// `weights` points to N numbers that are not negative and add up to 1.
Matrix mean(Stack<const double> logs, const double *weights);

} // namespace pyindex::spd
