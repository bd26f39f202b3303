// One SIMD register of the instruction set that this file is compiled for.
#pragma once

#include <cmath>
#include <concepts>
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
template <class Scalar>
using Register = std::conditional_t<std::is_same_v<Scalar, float>, Floats, Doubles>;
template <class Lanes>
concept AnyRegister = std::same_as<Lanes, Floats> || std::same_as<Lanes, Doubles>;

template <class Scalar> inline constexpr Index lanes_of = register_bytes / sizeof(Scalar);
inline constexpr Index double_lanes = lanes_of<double>;
inline constexpr Index float_lanes = lanes_of<float>;

constexpr Index round_up(Index n, Index step) {
  return (n + step - 1) / step * step;
}

template <class Scalar> Register<Scalar> load(const Scalar *from) {
  Register<Scalar> x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class Scalar> void store(Scalar *to, Register<Scalar> x) {
  std::memcpy(to, &x, sizeof x);
}

template <class Scalar> Register<Scalar> splat(Scalar x) {
  return x - Register<Scalar>{};
}

template <AnyRegister Lanes> Lanes abs(Lanes x) {
  using Bits = decltype(x < x);
  return (Lanes)((Bits)x & ~(Bits)(-Lanes{}));
}

template <AnyRegister Lanes> Lanes max(Lanes x, Lanes y) {
  return x > y ? x : y;
}

template <class Scalar> Scalar largest(Register<Scalar> x) {
  return Eigen::Array<Scalar, lanes_of<Scalar>, 1>::Map(reinterpret_cast<Scalar *>(&x)).maxCoeff();
}

template <AnyRegister Lanes> Lanes sqrt(Lanes x) {
  for (std::size_t lane = 0; lane < sizeof x / sizeof x[0]; ++lane)
    x[lane] = std::sqrt(x[lane]);
  return x;
}

} // namespace pyindex
