// One SIMD register of the instruction set that this file is compiled for.
#pragma once

#include <cmath>
#include <cstring>

#include "pyindex/types.hpp"

namespace pyindex {

#if defined(__AVX512F__)
inline constexpr int register_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int register_bytes = 32;
#else
inline constexpr int register_bytes = 16;
#endif

using Doubles = double __attribute__((vector_size(register_bytes)));
using Floats = float __attribute__((vector_size(register_bytes)));
using Mask = decltype(Doubles{} < Doubles{});

inline constexpr Index double_lanes = register_bytes / sizeof(double);
inline constexpr Index float_lanes = register_bytes / sizeof(float);

constexpr Index round_up(Index n, Index step) { return (n + step - 1) / step * step; }

inline Floats load(const float *from) {
  Floats x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline Doubles load(const double *from) {
  return (Doubles)load(reinterpret_cast<const float *>(from));
}

inline void store(float *to, Floats x) { std::memcpy(to, &x, sizeof x); }
inline void store(double *to, Doubles x) { std::memcpy(to, &x, sizeof x); }

inline Doubles splat(double x) { return x - Doubles{}; }
inline Doubles abs(Doubles x) { return (Doubles)((Mask)x & ~(Mask)splat(-0.0)); }
inline Doubles max(Doubles x, Doubles y) { return x > y ? x : y; }

inline Doubles sqrt(Doubles x) {
  for (Index lane = 0; lane < double_lanes; ++lane)
    x[lane] = std::sqrt(x[lane]);
  return x;
}

} // namespace pyindex
