#include "pyindex/sequences.hpp"

#include <pybind11/eigen.h>

#include "arrays.hpp"
#include "pyindex/packed.hpp"

namespace pyindex::bindings {

void bind_sequences(py::module_ &module) {
  module.def("window_logs", [](Eigen::Ref<const Matrix> frames, Index length, Index step,
                               double ridge, int threads) {
    require(0 < length && length <= frames.rows() && frames.cols() > 0 && step > 0 && ridge > 0,
            "expected windows inside the frames, and a ridge");
    const sequences::Windows windows{(frames.rows() - length) / step + 1, length, step};
    Array<float> logs({windows.count, packed_length(frames.cols())});
    Eigen::Map<RowMajor<float>> out(logs.mutable_data(), logs.shape(0), logs.shape(1));
    without_gil(sequences::window_logs, frames, windows, ridge, out, threads);
    return logs;
  });
  using Logs = Eigen::Ref<const RowMajor<float>>;
  module.def("median_hausdorff", [](Logs a, Logs b) {
    require(a.size() > 0 && b.size() > 0 && a.cols() == b.cols(), "expected two lists of logs");
    return without_gil(sequences::median_hausdorff, a, b);
  });
}

} // namespace pyindex::bindings
