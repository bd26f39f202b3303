#include "lane_eigensolver.hpp"

#include <algorithm>

namespace pyindex {

// An odd stride keeps a column's entries out of each other's cache sets.
template <class Scalar>
LaneEigensolver<Scalar>::LaneEigensolver(Index size)
    : size_(size), stride_(size | 1), matrix_(size * stride_ + 4), diagonal_(size),
      off_diagonal_(size), reflection_scale_(size), scratch_(2 * size) {}

template <class Scalar> void LaneEigensolver<Scalar>::solve() {
  tridiagonalise();
  accumulate_reflections();
  diagonalise<true>();
}

template <class Scalar> void LaneEigensolver<Scalar>::solve_values() {
  tridiagonalise();
  diagonalise<false>();
}

// Reflection k clears row k left of its subdiagonal, and its vector is kept in that row.
template <class Scalar> void LaneEigensolver<Scalar>::tridiagonalise() {
  Lanes *__restrict w = scratch_.data();
  for (Index k = size_ - 1; k >= 2; --k) {
    Lanes *__restrict v = row(k);
    Lanes tail{};
    for (Index j = 0; j < k - 1; ++j)
      tail += v[j] * v[j];
    const Lanes head = v[k - 1];
    const Lanes norm = sqrt(head * head + tail);
    const auto reflects = tail > tiny * tiny;
    const Lanes image = head < 0 ? norm : -norm;
    const Lanes beta = reflects ? 1 / (norm * (norm + abs(head))) : Lanes{};
    off_diagonal_[k - 1] = reflects ? image : head;
    reflection_scale_[k] = beta;
    v[k - 1] = head - image;

    for (Index i = 0; i < k; ++i) {
      const Lanes *__restrict a = row(i);
      const Lanes vi = v[i];
      Lanes sum = a[i] * vi;
      for (Index j = 0; j < i; ++j) {
        sum += a[j] * v[j];
        w[j] += a[j] * vi;
      }
      w[i] = sum;
    }
    Lanes along{};
    for (Index i = 0; i < k; ++i) {
      w[i] *= beta;
      along += w[i] * v[i];
    }
    along *= beta / 2;
    for (Index i = 0; i < k; ++i) {
      Lanes *__restrict a = row(i);
      const Lanes vi = v[i];
      w[i] -= along * vi;
      const Lanes wi = w[i];
      for (Index j = 0; j <= i; ++j)
        a[j] = a[j] - vi * w[j] - wi * v[j];
    }
  }
  if (size_ > 1)
    off_diagonal_[0] = row(1)[0];
  for (Index i = 0; i < size_; ++i)
    diagonal_[i] = row(i)[i];
}

// Multiplies the reflections together in place. The product grows from the top left corner, and
// overwrites the Householder vectors that have already been applied.
template <class Scalar> void LaneEigensolver<Scalar>::accumulate_reflections() {
  for (Index k = 1; k <= size_; ++k) {
    for (Index j = 0; j < k - 1; ++j)
      row(k - 1)[j] = row(j)[k - 1] = Lanes{};
    row(k - 1)[k - 1] = splat<Scalar>(1);
    if (k < 2 || k == size_)
      continue;
    const Lanes *__restrict v = row(k);
    for (Index i = 0; i < k; ++i) {
      Lanes *__restrict z = row(i);
      Lanes even{};
      Lanes odd = k % 2 ? z[k - 1] * v[k - 1] : Lanes{};
      for (Index j = 0; j + 1 < k; j += 2) {
        even += z[j] * v[j];
        odd += z[j + 1] * v[j + 1];
      }
      const Lanes along = (even + odd) * reflection_scale_[k];
      for (Index j = 0; j < k; ++j)
        z[j] -= along * v[j];
    }
  }
}

// Sets negligible off-diagonal entries to zero, and finds each lane's first unreduced block. A lane
// that is already diagonal gets an empty block at the last row.
template <class Scalar> auto LaneEigensolver<Scalar>::first_blocks(Index first) -> Blocks {
  Lanes *__restrict d = diagonal_.data();
  Lanes *__restrict e = off_diagonal_.data();
  Lanes position = splat(static_cast<Scalar>(size_ - 1));
  Lanes start = position;
  Lanes end = position;
  Lanes split = position;
  Lanes top{};
  Lanes next{};
  Lanes coupling{};
  for (Index i = size_ - 2; i >= first; --i) {
    position -= 1;
    const auto joins = abs(e[i]) > epsilon * (abs(d[i]) + abs(d[i + 1])) + tiny;
    e[i] = joins ? e[i] : Lanes{};
    split = joins ? split : position;
    start = joins ? position : start;
    end = joins ? split : end;
    top = joins ? d[i] : top;
    next = joins ? d[i + 1] : next;
    coupling = joins ? e[i] : coupling;
  }
  const Lanes half_gap = (next - top) / 2;
  const Lanes square = coupling * coupling;
  const Lanes radius = sqrt(half_gap * half_gap + square + tiny * tiny);
  return {start, end, top - square / (half_gap + (half_gap < 0 ? -radius : radius))};
}

// Each lane works on its own block, so an eigenvalue that converges slowly delays no other lane.
template <class Scalar> template <bool Vectors> void LaneEigensolver<Scalar>::diagonalise() {
  Index first = 0;
  for (Index sweeps = 0; sweeps < tolerance::max_ql_sweeps * size_; ++sweeps) {
    const Blocks blocks = first_blocks(first);
    first = static_cast<Index>(-largest<Scalar>(-blocks.start));
    if (first == size_ - 1)
      return;
    sweep<Vectors>(first, blocks);
  }
  throw NoConvergence();
}

// One QL step. Outside its block a lane rotates by the identity.
template <class Scalar>
template <bool Vectors>
void LaneEigensolver<Scalar>::sweep(Index first, const Blocks &blocks) {
  Lanes *__restrict d = diagonal_.data();
  Lanes *__restrict e = off_diagonal_.data();
  const auto [start, end, shift] = blocks;
  const Index size = size_;
  const Index last = static_cast<Index>(largest<Scalar>(start < end ? end : Lanes{}));
  Lanes sine = splat<Scalar>(1);
  Lanes cosine = sine;
  Lanes moved{};
  Lanes g = d[last] - shift;
  for (Index i = last - 1; i >= first; --i) {
    const Lanes position = splat(static_cast<Scalar>(i));
    const auto inside = (start <= position) & (position < end);
    const auto was_inside = (start <= position + 1) & (position + 1 < end);
    const Lanes bulge = sine * e[i];
    const Lanes b = cosine * e[i];
    const Lanes square = bulge * bulge + g * g;
    const Lanes length = sqrt(square);
    const Lanes inverse = 1 / square;
    const auto rotates = inside & (square > tiny * tiny * epsilon);
    const Lanes s = rotates ? bulge * inverse * length : Lanes{};
    const Lanes c = rotates ? g * inverse * length : splat<Scalar>(1);
    const Lanes below = d[i + 1] - moved;
    const Lanes stretched = (d[i] - below) * bulge + 2 * b * g;
    e[i + 1] = was_inside ? (inside ? length : g) : e[i + 1];
    // The next iteration depends on these two values, so they avoid the slow square root.
    moved = rotates ? bulge * inverse * stretched : Lanes{};
    g = rotates ? g * inverse * stretched - b : inside ? b : d[i] - shift;
    d[i + 1] = below + moved;
    sine = inside ? s : splat<Scalar>(1);
    cosine = c;
    if constexpr (Vectors) {
      Lanes *__restrict upper = row(i);
      Lanes *__restrict lower = row(i + 1);
      for (Index j = 0; j < size; ++j) {
        const Lanes x = upper[j];
        const Lanes y = lower[j];
        lower[j] = s * x + c * y;
        upper[j] = c * x - s * y;
      }
    }
  }
  d[first] -= moved;
  e[first] = static_cast<Scalar>(first) == start ? g : e[first];
}

// The product is computed in tiles of two rows by four columns. Sums above the diagonal are
// dropped.
template <class Scalar> void LaneEigensolver<Scalar>::compose(Lanes *lower) {
  Lanes *__restrict first = scratch_.data();
  Lanes *__restrict second = first + size_;
  for (Index i = 0; i < size_; i += 2) {
    for (Index k = 0; k < size_; ++k) {
      first[k] = diagonal_[k] * row(k)[i];
      second[k] = diagonal_[k] * row(k)[i + 1];
    }
    for (Index j = 0; j <= i + 1; j += 4) {
      Lanes sums[2][4] = {};
      for (Index k = 0; k < size_; ++k)
        for (Index u = 0; u < 4; ++u) {
          sums[0][u] += first[k] * row(k)[j + u];
          sums[1][u] += second[k] * row(k)[j + u];
        }
      for (Index r = 0; r < 2; ++r)
        for (Index u = 0; u < 4; ++u)
          if (i + r < size_ && j + u <= i + r)
            lower[(i + r) * (i + r + 1) / 2 + j + u] = sums[r][u];
    }
  }
}

template class LaneEigensolver<float>;
template class LaneEigensolver<double>;

} // namespace pyindex
