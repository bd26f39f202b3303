// Exact scoring of the candidates that a search has found for each probe.
//
// `probes` is P x d and `vectors` is N x d. Their rows must have length 1, because cosines are
// computed from distances. `candidates` is P x C, and -1 marks an unused place in it.
#pragma once

#include <cstdint>

#include "pyindex/types.hpp"

namespace pyindex {

using Vectors = Eigen::Map<const RowMajor<float>>;
using Indices = Eigen::Map<const RowMajor<std::int64_t>>;

/// A grouping of rows, usually by identity, in compressed sparse row form. Group g holds the rows
/// members[starts[g]] to members[starts[g + 1] - 1]. For G groups, `starts` has G + 1 entries that
/// begin at 0 and never decrease. Every member is a valid row number.
struct Groups {
  const std::int64_t *members, *starts;
};

/// The sum of the cosines to a group's rows, the largest of them, and the row that has it. Each
/// matrix is P x C. An unused candidate or an empty group gets -infinity and row -1.
struct GroupScores {
  RowMajor<double> total, nearest;
  RowMajor<std::int64_t> nearest_row;
};

/// Results in two matrices of one shape, with a row per probe. An unused place has -infinity and
/// -1.
struct Nearest {
  RowMajor<double> cosines;
  RowMajor<std::int64_t> ids;
};

/// A prototype is the normalised mean of a cluster of one group's rows. Row k of `directions` is
/// prototype k, and `groups[k]` is the group that it belongs to.
struct Prototypes {
  RowMajor<float> directions;
  Eigen::VectorX<std::int64_t> groups;
};

/// Returns a row for each of the `count` groups: the sum of its rows, or with `largest` their
/// elementwise maximum. An empty group's row is zero. `Scalar` is float or double.
template <class Scalar>
RowMajor<Scalar> reduce_groups(Eigen::Map<const RowMajor<Scalar>> rows, Groups groups, Index count,
                               bool largest);

/// Clusters the rows of each of the `count` groups in one pass. A row joins the nearest of its
/// group's recent prototypes if their cosine is at least `closeness`, and otherwise starts a new
/// one.
Prototypes find_prototypes(Vectors vectors, Groups groups, Index count, float closeness);

/// Returns the `count` <= C nearest of each probe's candidates, best first. Candidates are row
/// numbers of `vectors`, and the lower number wins a tie.
Nearest nearest_rows(Vectors probes, Vectors vectors, Indices candidates, Index count, int threads);

/// Returns the first `count` >= 0 distinct labels of each row with their cosines, padded with -1.
/// `labels` and `cosines` have the same shape.
Nearest first_distinct(Indices labels, Eigen::Map<const Matrix> cosines, Index count);

/// Scores each probe against every row of each of its candidates, which are group numbers.
GroupScores score_groups(Vectors probes, Vectors vectors, Groups groups, Indices candidates,
                         int threads);

} // namespace pyindex
