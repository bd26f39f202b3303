#include "lane_eigensolver.hpp"

#include <algorithm>
#include <limits>

namespace pyindex {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();
constexpr double tiny = 1e-140; // Smaller entries count as zero, so that squares cannot underflow.
constexpr int max_sweeps = 60;  // Wilkinson's shift needs two or three.

} // namespace

// An odd stride keeps a column's entries out of each other's cache sets.
LaneEigensolver::LaneEigensolver(Index size)
    : size_(size), stride_(size | 1), matrix_(size * stride_ + 4), diagonal_(size),
      off_diagonal_(size), reflection_scale_(size), scratch_(2 * size) {}

void LaneEigensolver::solve() {
  tridiagonalise();
  accumulate_reflections();
  diagonalise<true>();
}

void LaneEigensolver::solve_values() {
  tridiagonalise();
  diagonalise<false>();
}

// Reflection k clears row k left of its subdiagonal, and its vector is kept in that row.
void LaneEigensolver::tridiagonalise() {
  Doubles *__restrict w = scratch_.data();
  for (Index k = size_ - 1; k >= 2; --k) {
    Doubles *__restrict v = row(k);
    Doubles tail{};
    for (Index j = 0; j < k - 1; ++j)
      tail += v[j] * v[j];
    const Doubles head = v[k - 1], norm = sqrt(head * head + tail);
    const Mask reflects = tail > tiny * tiny;
    const Doubles image = head < 0 ? norm : -norm;
    const Doubles beta = reflects ? 1 / (norm * (norm + abs(head))) : Doubles{};
    off_diagonal_[k - 1] = reflects ? image : head;
    reflection_scale_[k] = beta;
    v[k - 1] = head - image;

    for (Index i = 0; i < k; ++i) {
      const Doubles *__restrict a = row(i), vi = v[i];
      Doubles sum = a[i] * vi;
      for (Index j = 0; j < i; ++j) {
        sum += a[j] * v[j];
        w[j] += a[j] * vi;
      }
      w[i] = sum;
    }
    Doubles along{};
    for (Index i = 0; i < k; ++i) {
      w[i] *= beta;
      along += w[i] * v[i];
    }
    along *= beta / 2;
    for (Index i = 0; i < k; ++i) {
      Doubles *__restrict a = row(i);
      const Doubles vi = v[i], wi = w[i] -= along * vi;
      for (Index j = 0; j <= i; ++j)
        a[j] = a[j] - vi * w[j] - wi * v[j];
    }
  }
  if (size_ > 1)
    off_diagonal_[0] = row(1)[0];
  for (Index i = 0; i < size_; ++i)
    diagonal_[i] = row(i)[i];
}

// The product grows from the top left corner, over the vectors that it has used up.
void LaneEigensolver::accumulate_reflections() {
  for (Index k = 1; k <= size_; ++k) {
    for (Index j = 0; j < k - 1; ++j)
      row(k - 1)[j] = row(j)[k - 1] = Doubles{};
    row(k - 1)[k - 1] = splat(1);
    if (k < 2 || k == size_)
      continue;
    const Doubles *__restrict v = row(k);
    for (Index i = 0; i < k; ++i) {
      Doubles *__restrict z = row(i);
      Doubles even{}, odd = k % 2 ? z[k - 1] * v[k - 1] : Doubles{};
      for (Index j = 0; j + 1 < k; j += 2) {
        even += z[j] * v[j];
        odd += z[j + 1] * v[j + 1];
      }
      const Doubles along = (even + odd) * reflection_scale_[k];
      for (Index j = 0; j < k; ++j)
        z[j] -= along * v[j];
    }
  }
}

template <bool Vectors> void LaneEigensolver::diagonalise() {
  const Doubles *d = diagonal_.data(), *e = off_diagonal_.data();
  for (Index first = 0; first + 1 < size_; ++first) {
    for (int sweeps = 0; sweeps < max_sweeps; ++sweeps) {
      // Each lane works on its own block, which ends at its first negligible off-diagonal.
      Doubles block_end = splat(static_cast<double>(size_ - 1));
      for (Index i = size_ - 2; i >= first; --i) {
        const Doubles negligible = epsilon * (abs(d[i]) + abs(d[i + 1])) + tiny;
        block_end = abs(e[i]) <= negligible ? splat(static_cast<double>(i)) : block_end;
      }
      Index last = first;
      for (Index lane = 0; lane < double_lanes; ++lane)
        last = std::max(last, static_cast<Index>(block_end[lane]));
      if (last == first)
        break;
      sweep<Vectors>(first, last, block_end);
    }
  }
}

// One QL step with Wilkinson's shift. Outside its block a lane rotates by the identity.
template <bool Vectors> void LaneEigensolver::sweep(Index first, Index last, Doubles block_end) {
  Doubles *__restrict d = diagonal_.data(), *__restrict e = off_diagonal_.data();
  const Index size = size_;
  const Doubles half_gap = (d[first + 1] - d[first]) / 2, coupling = e[first] * e[first];
  const Doubles radius = sqrt(half_gap * half_gap + coupling + tiny * tiny);
  const Doubles shift = d[first] - coupling / (half_gap + (half_gap < 0 ? -radius : radius));

  Doubles sine = splat(1), cosine = splat(1), moved{}, g = d[last] - shift;
  for (Index i = last - 1; i >= first; --i) {
    const Doubles position = splat(static_cast<double>(i));
    const Mask inside = position < block_end;
    const Doubles bulge = sine * e[i], b = cosine * e[i];
    const Doubles square = bulge * bulge + g * g;
    // The root and the quotient do not wait for each other: this chain bounds the sweep's speed.
    const Doubles length = sqrt(square), inverse = 1 / square;
    const Mask rotates = inside & (square > 1e-300);
    const Doubles s = rotates ? bulge * inverse * length : Doubles{};
    const Doubles c = rotates ? g * inverse * length : splat(1);
    const Doubles below = d[i + 1] - moved;
    const Doubles r = (d[i] - below) * s + 2 * b * c;
    e[i + 1] = position + 1 < block_end ? length : inside ? Doubles{} : e[i + 1];
    moved = s * r;
    d[i + 1] = below + moved;
    g = inside ? c * r - b : d[i] - shift;
    sine = inside ? s : splat(1);
    cosine = c;
    if constexpr (Vectors) {
      Doubles *__restrict upper = row(i), *__restrict lower = row(i + 1);
      for (Index j = 0; j < size; ++j) {
        const Doubles x = upper[j], y = lower[j];
        lower[j] = s * x + c * y;
        upper[j] = c * x - s * y;
      }
    }
  }
  d[first] -= moved;
  e[first] = static_cast<double>(first) < block_end ? g : e[first];
}

// Two rows by four columns at a time. The sums past the diagonal are computed, and dropped.
void LaneEigensolver::compose(Doubles *lower) {
  Doubles *__restrict first = scratch_.data(), *__restrict second = first + size_;
  for (Index i = 0; i < size_; i += 2) {
    for (Index k = 0; k < size_; ++k)
      first[k] = diagonal_[k] * row(k)[i], second[k] = diagonal_[k] * row(k)[i + 1];
    for (Index j = 0; j <= i + 1; j += 4) {
      Doubles sums[2][4] = {};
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

} // namespace pyindex
