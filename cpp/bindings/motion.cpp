// Compiled once, since this scalar code gains nothing from wider instructions.
#include "pyindex/motion.hpp"

#include <algorithm>
#include <pybind11/numpy.h>

namespace py = pybind11;
using namespace pyindex::motion;

namespace {

template <class T> using Array = py::array_t<T, py::array::c_style>;

py::tuple scan_text(std::string_view text, bool labelled) {
  Scanned found;
  {
    py::gil_scoped_release unlocked;
    found = scan(text, labelled);
  }
  const Array<double> numbers(static_cast<py::ssize_t>(found.numbers.size()), found.numbers.data());
  return py::make_tuple(numbers, py::bytes(found.outline));
}

bool fits(const Joint &joint, int index, py::ssize_t columns) {
  for (int k = 0; k < 3; ++k) {
    if (std::max(joint.shift[k], joint.turn[k]) >= columns || joint.axis[k] < 0 ||
        joint.axis[k] > 2)
      return false;
  }
  return joint.parent < index;
}

py::tuple pose_frames(const Array<Joint> &joints, const Array<double> &values, double angle,
                      int root) {
  const int count = static_cast<int>(joints.size());
  bool valid = joints.ndim() == 1 && values.ndim() == 2 && 0 <= root && root < count;
  for (int index = 0; valid && index < count; ++index)
    valid = fits(joints.at(index), index, values.shape(1));
  if (!valid)
    throw py::value_error("expected joints that follow their parents, and a column per channel");
  const py::ssize_t frames = values.shape(0);
  const py::ssize_t columns = values.shape(1);
  Array<double> positions(std::vector<py::ssize_t>{frames, count, 3});
  Array<double> root_axes(std::vector<py::ssize_t>{frames, 3, 3});
  {
    py::gil_scoped_release unlocked;
    std::vector<double> axes(9 * count);
    for (py::ssize_t frame = 0; frame < frames; ++frame) {
      pose(joints.data(), count, values.data() + frame * columns, angle,
           positions.mutable_data(frame), axes.data());
      std::copy_n(&axes[9 * root], 9, root_axes.mutable_data(frame));
    }
  }
  return py::make_tuple(positions, root_axes);
}

} // namespace

PYBIND11_MODULE(_motion, module) {
  PYBIND11_NUMPY_DTYPE(Joint, offset, basis, tip, parent, shift, turn, axis);
  module.attr("JOINT") = py::dtype::of<Joint>();
  module.def("scan", scan_text);
  module.def("pose", pose_frames);
}
