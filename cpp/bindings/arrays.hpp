// NumPy arrays as the library's stacks. Python checks users' input; the shapes are checked again
// here only so that no caller can make a kernel leave its memory.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "pyindex/types.hpp"

namespace pyindex::bindings {

namespace py = pybind11;

template <class Scalar>
using Array = py::array_t<Scalar, py::array::c_style | py::array::forcecast>;

inline void require(bool holds, const char *expectation) {
  if (!holds)
    throw py::value_error(expectation);
}

template <class Scalar> Stack<const Scalar> reading(const Array<Scalar> &array) {
  require(array.ndim() == 3, "expected a stack of matrices");
  require(array.shape(0) == 0 || array.size() > 0, "expected matrices with entries");
  return {array.data(), array.shape(0), array.shape(1), array.shape(2)};
}

template <class Scalar> Stack<Scalar> writing(Array<Scalar> &array) {
  return {array.mutable_data(), array.shape(0), array.shape(1), array.shape(2)};
}

/// Run a kernel while other Python threads go on. Its arguments must hold no Python objects.
template <class Kernel, class... Arguments>
auto without_gil(Kernel kernel, Arguments &&...arguments) {
  const py::gil_scoped_release release;
  return kernel(std::forward<Arguments>(arguments)...);
}

void bind_spd(py::module_ &module);
void bind_grassmann(py::module_ &module);
void bind_lie_lpp(py::module_ &module);
void bind_descriptor(py::module_ &module);
void bind_matching(py::module_ &module);
void bind_sequences(py::module_ &module);

} // namespace pyindex::bindings
