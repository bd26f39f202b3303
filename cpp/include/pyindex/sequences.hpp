// Covariance descriptors of time series, and a distance between two series of descriptors.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::sequences {

/// Window w, for 0 <= w < count, covers the frames [w * step, w * step + length).
/// `length` and `step` are at least 1.
struct Windows {
  Index count, length, step;
};

/// Writes the packed logarithm of each window's covariance plus ridge * I. The covariance is
/// divided by the window's length T. `frames` has one finite row of D >= 1 channels per frame, and
/// must contain every window. `ridge` is positive, and `logs` is windows.count x packed_length(D).
///
/// A window with fewer frames than channels has low rank, and needs only the small Gram matrix:
/// with centred frames X and G = XX' / (T ridge), the log is log(ridge) I + X' (log1p(G) / G) X /
/// (T ridge).
void window_logs(Eigen::Ref<const Matrix> frames, Windows windows, double ridge,
                 Eigen::Ref<RowMajor<float>> logs, int threads);

/// Returns the median distance from a row of one matrix to the nearest row of the other, summed
/// over both directions (Li and Lu, eq. 26). `a` and `b` each hold at least one finite packed
/// logarithm, one per row, and have the same number of columns.
double median_hausdorff(Eigen::Ref<const RowMajor<float>> a, Eigen::Ref<const RowMajor<float>> b);

} // namespace pyindex::sequences
