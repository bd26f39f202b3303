#include "pyindex/lie_lpp.hpp"

#include <algorithm>

#include "arrays.hpp"
#include "pyindex/packed.hpp"

namespace pyindex::bindings {
namespace {

Index matrix_size(Stack<const float> logs, const Array<float> &mean) {
  const Index size = unpacked_size(logs.cols);
  require(packed_length(size) == logs.cols, "expected packed logs");
  require(mean.size() == logs.rows * logs.cols, "expected a mean per region");
  return size;
}

Array<float> reduce(const Array<float> &logs, const Array<float> &mean, const Array<float> &maps,
                    int threads) {
  const auto in = reading(logs);
  const auto a = reading(maps);
  require(a.count == in.rows && a.rows == matrix_size(in, mean), "expected a map per region");
  Array<float> out({in.count, in.rows, packed_length(a.cols)});
  without_gil(lie_lpp::reduce, in, mean.data(), a, writing(out), threads);
  return out;
}

Array<double> scatter(const Array<float> &logs, const Array<float> &mean,
                      const Array<std::int64_t> &first, const Array<std::int64_t> &second,
                      const Array<double> &weights, int threads) {
  const auto in = reading(logs);
  const lie_lpp::Edges edges{first.data(), second.data(), weights.data(), weights.size()};
  const auto within = [&](const Array<std::int64_t> &ends, Index lowest) {
    return ends.size() == edges.count &&
           std::all_of(ends.data(), ends.data() + ends.size(),
                       [&](std::int64_t i) { return lowest <= i && i < in.count; });
  };
  require(within(first, 0) && within(second, -1), "expected edges between the samples");
  const Index size = matrix_size(in, mean);
  Array<double> sums({in.rows, size, size});
  without_gil(lie_lpp::scatter, in, mean.data(), edges, writing(sums), threads);
  return sums;
}

} // namespace

void bind_lie_lpp(py::module_ &module) {
  module.def("lie_lpp_reduce", reduce);
  module.def("lie_lpp_scatter", scatter);
}

} // namespace pyindex::bindings
