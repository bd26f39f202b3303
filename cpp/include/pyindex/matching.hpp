// From a probe to the exact scores of a few candidates. All vectors have length 1.
#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex {

using Vectors = Eigen::Map<const RowMajor<float>>;
using Indices = Eigen::Map<const RowMajor<std::int64_t>>;

/// Group g holds the rows members[starts[g]] to members[starts[g + 1] - 1].
struct Groups {
  const std::int64_t *members, *starts;
};

/// A row per probe and a column per candidate. A candidate of -1 gets -infinity and row -1.
struct GroupScores {
  RowMajor<double> total, nearest;
  RowMajor<std::int64_t> nearest_row;
};

struct Nearest {
  RowMajor<double> cosines;
  RowMajor<std::int64_t> ids;
};

/// The direction of each look's mean, and the group that it belongs to.
struct Looks {
  RowMajor<float> directions;
  Eigen::VectorX<std::int64_t> groups;
};

/// One point times a matrix of 16-bit numbers, which is read twice as fast as floats would be.
Eigen::RowVectorXf project(const float *point, Eigen::Map<const RowMajor<std::int16_t>> matrix);

/// Each group's rows added up, or with `largest` their maximum. An empty group's row is zero.
template <class Scalar>
RowMajor<Scalar> reduce_groups(Eigen::Map<const RowMajor<Scalar>> rows, Groups groups, Index count,
                               bool largest);

/// Each group's rows in looks: a row joins the look whose mean is nearest, if the cosine between
/// them is at least `closeness`, and otherwise starts a new one.
Looks find_looks(Vectors vectors, Groups groups, Index count, float closeness);

/// The `count` nearest of each probe's candidate rows, best first.
Nearest nearest_rows(Vectors probes, Vectors vectors, Indices candidates, Index count, int threads);

/// The first `count` distinct labels of each row with their cosines, and then -1.
Nearest first_distinct(Indices labels, Eigen::Map<const Matrix> cosines, Index count);

/// The sum and the largest of the cosines between each probe and each of its candidate groups.
GroupScores score_groups(Vectors probes, Vectors vectors, Groups groups, Indices candidates,
                         int threads);

} // namespace pyindex
