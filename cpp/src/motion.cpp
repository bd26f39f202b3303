#include "pyindex/motion.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace pyindex::motion {
namespace {

bool is_digit(char c) {
  return '0' <= c && c <= '9';
}

// Control characters count as white space, which covers NUL padding and DOS's end-of-file mark.
bool ends_word(char c) {
  return static_cast<unsigned char>(c) <= ' ' || c == '#';
}

bool ends_line(char c) {
  return c == '\n' || c == '\r';
}

// Reads the decimal word at `at` to within a few ulps, and returns its end, or null if it is not a
// number. Not every standard library has std::from_chars for doubles, and strtod obeys the locale.
const char *read_number(const char *at, double &value) {
  static constexpr double powers[] = {1e0, 1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,
                                      1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17};
  const bool negative = *at == '-';
  at += negative || *at == '+';
  if (!is_digit(at[*at == '.']))
    return nullptr;
  constexpr std::int64_t full = 100'000'000'000'000'000; // Further digits are past a double's.
  std::int64_t digits = 0;
  std::int64_t exponent = 0;
  for (; is_digit(*at); ++at) {
    if (digits < full)
      digits = 10 * digits + (*at - '0');
    else
      ++exponent;
  }
  if (*at == '.') {
    for (++at; is_digit(*at); ++at) {
      if (digits < full) {
        digits = 10 * digits + (*at - '0');
        --exponent;
      }
    }
  }
  if (*at == 'e' || *at == 'E') {
    const int sign = *++at == '-' ? -1 : 1;
    at += *at == '-' || *at == '+';
    if (!is_digit(*at))
      return nullptr;
    int power = 0;
    for (; is_digit(*at); ++at)
      power = std::min(10 * power + (*at - '0'), 9999);
    exponent += sign * power;
  }
  value = static_cast<double>(negative ? -digits : digits);
  if (-17 <= exponent && exponent <= 0)
    value /= powers[-exponent];
  else if (digits != 0)
    value *= std::pow(10.0, static_cast<double>(exponent));
  // Old Windows programs print NaN as "1.#QNAN", which must not pass for 1 and a comment.
  return ends_word(*at) && !(*at == '#' && at[-1] == '.') && std::isfinite(value) ? at : nullptr;
}

} // namespace

Scanned scan(std::string_view text, bool labelled) {
  std::string lines; // The last line is closed too, so no inner loop needs to test for the end.
  lines.reserve(text.size() + 1);
  lines.append(text).push_back('\n');
  Scanned result;
  auto &[numbers, outline] = result;
  numbers.reserve(text.size() / 6);
  for (const char *at = lines.data(); at < lines.data() + lines.size(); ++at) {
    const std::size_t start = outline.size();
    const char *first = nullptr;
    int words = 0;
    while (!ends_line(*at) && *at != '#') {
      if (ends_word(*at)) {
        ++at;
        continue;
      }
      const char *word = at;
      if (words++ == 0)
        first = word;
      double value;
      if (const char *end = labelled && word == first ? nullptr : read_number(word, value)) {
        numbers.push_back(value);
        outline.push_back('#');
        at = end;
      } else {
        while (!ends_word(*at))
          ++at;
        outline.append(word, at - word).push_back(' ');
      }
    }
    while (!ends_line(*at))
      ++at;
    if (double frame; labelled && words == 1 && read_number(first, frame))
      outline.resize(start);
    if (words > 0)
      outline.push_back('\n');
  }
  return result;
}

void pose(const Joint *joints, int count, const double *values, double angle, double *positions,
          double *axes) {
  static constexpr double origin[3] = {};
  static constexpr double identity[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
  const auto dot = [](const double *a, const double *b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
  };
  for (int index = 0; index < count; ++index) {
    const Joint &joint = joints[index];
    const double *start = joint.parent < 0 ? origin : positions + 3 * joint.parent;
    const double *outer = joint.parent < 0 ? identity : axes + 9 * joint.parent;
    double own[3][3];
    double shift[3];
    double position[3];
    for (int k = 0; k < 3; ++k)
      shift[k] = joint.shift[k] < 0 ? 0 : values[joint.shift[k]];
    for (int row = 0; row < 3; ++row) {
      const double *a = outer + 3 * row;
      for (int k = 0; k < 3; ++k)
        own[row][k] =
            a[0] * joint.basis[0][k] + a[1] * joint.basis[1][k] + a[2] * joint.basis[2][k];
      position[row] = start[row] + dot(a, joint.offset) + dot(own[row], shift);
    }
    for (int k = 0; k < 3 && joint.turn[k] >= 0; ++k) {
      const double radians = angle * values[joint.turn[k]];
      if (radians == 0)
        continue;
      const double cosine = std::cos(radians);
      const double sine = std::sin(radians);
      static constexpr int following[] = {1, 2, 0, 1};
      const int i = following[joint.axis[k]];
      const int j = following[joint.axis[k] + 1];
      for (double *row : own) {
        const double turned = cosine * row[i] + sine * row[j];
        row[j] = cosine * row[j] - sine * row[i];
        row[i] = turned;
      }
    }
    for (int row = 0; row < 3; ++row) {
      positions[3 * index + row] = position[row] + dot(own[row], joint.tip);
      std::copy_n(own[row], 3, axes + 9 * index + 3 * row);
    }
  }
}

} // namespace pyindex::motion
