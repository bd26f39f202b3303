// Runs of frames, one frame per row, and the distance between two lists of their descriptors.
#pragma once

#include "pyindex/types.hpp"

namespace pyindex::sequences {

/// Window w is the `length` frames from w * step on.
struct Windows {
  Index count, length, step;
};

/// The packed log of each window's covariance plus ridge * I, a row per window.
///
/// A window with fewer frames than channels has low rank, and needs only the small Gram matrix:
/// with G = XX' / (T ridge), the log is log(ridge) I + X' (log1p(G) / G) X / (T ridge).
void window_logs(Eigen::Ref<const Matrix> frames, Windows windows, double ridge,
                 Eigen::Ref<RowMajor<float>> logs, int threads);

/// Eq. 26 of Li and Lu between two lists of packed logs: the median distance from one of a list's
/// logs to the nearest in the other, summed over both directions.
double median_hausdorff(Eigen::Ref<const RowMajor<float>> a, Eigen::Ref<const RowMajor<float>> b);

} // namespace pyindex::sequences
