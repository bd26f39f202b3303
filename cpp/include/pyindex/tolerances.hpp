// Every numerical tolerance of the library, with the reason for its value.
//
// Constants that only tune speed stay beside the code that they tune. Those that define a stored
// descriptor are in features.cpp.
#pragma once

#include <limits>
#include <type_traits>

namespace pyindex::tolerance {

/// The spacing of doubles at 1. An eigenvalue's error is about this times the largest eigenvalue.
inline constexpr double epsilon = std::numeric_limits<double>::epsilon();

// SPD matrices

/// Asymmetry and negative eigenvalues up to this fraction of a matrix's scale count as rounding.
/// It is about 100 float epsilons, to accept covariances that were summed in single precision.
inline constexpr double input_rounding = 1e-5;

/// A matrix is ill conditioned if its smallest eigenvalue is at most this fraction of its largest.
/// Rounding moves a zero by about size * epsilon, which is far less at any practical size.
inline constexpr double ill_conditioned = 1e-10;

/// A matrix is graded if its diagonal entries differ by more than this factor, and is then sorted
/// by its diagonal. A smaller spread costs the small eigenvalues at most 5 of their 16 digits.
inline constexpr double graded_ratio = 1e5;

/// The largest eigenvalue that `spd::exp` accepts. A double overflows at exp(709.8), and the margin
/// leaves room for the sums that rebuild the matrix.
inline constexpr double largest_exponent = 700;

/// A matrix is divided by its scale only above this value. Near 1e-308 the reciprocal overflows.
inline constexpr double smallest_scale = 1e-300;

/// Descriptors with at least this ridge are decomposed in single precision, which is twice as fast.
/// It rounds an eigenvalue of features of order 1 by about 1e-6, which is far less than the ridge.
inline constexpr double smallest_float_ridge = 1e-3;

// Eigensolvers, whose input is scaled to entries of about 1

/// The SIMD solver treats smaller entries as zero. The value is the square root of the smallest
/// normal number, with a margin of some digits, so that squares do not underflow.
template <class Scalar>
inline constexpr Scalar negligible_entry = std::is_same_v<Scalar, float> ? 1e-15 : 1e-140;

/// Smaller off-diagonal entries are set to zero for Eigen's QR iteration, which goes wrong when a
/// square underflows. The square of this value is still 100 orders of magnitude above underflow.
inline constexpr double negligible_qr_entry = 1e-100;

/// The QL sweeps allowed per eigenvalue. Wilkinson's shift needs about two, so only a failure to
/// converge reaches this limit.
inline constexpr int max_ql_sweeps = 60;

/// Divide and conquer deflates a coupling of at most this size, because dropping it changes the
/// matrix no more than rounding does.
inline constexpr double deflation = 2 * epsilon;

/// The steps allowed per root of the secular equation. Four or five are usual, and the rest leave
/// room for the fallback to bisection.
inline constexpr int max_secular_steps = 400;

// Subspaces

/// Below this sum of squared sines, a distance is recomputed by SVD. Each 1 - cos^2 has an error of
/// about epsilon, so a sum of this size still has 10 correct digits.
inline constexpr double smallest_squared_sines = 1e-6;

/// Below this squared cosine, an arc distance is recomputed by SVD. The square root turns an error
/// of epsilon into epsilon / (2 cos), which is 1e-10 radians at this value.
inline constexpr double smallest_squared_cosine = 1e-12;

// Prototypes

/// The floor on the norm of a sum of unit vectors, which avoids dividing by zero if they cancel.
/// It is far below float rounding (1e-7), so it changes no meaningful sum.
inline constexpr float smallest_norm = 1e-12f;

} // namespace pyindex::tolerance
