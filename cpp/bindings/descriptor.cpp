#include "pyindex/descriptor.hpp"

#include <pybind11/stl.h>

#include "arrays.hpp"
#include "pyindex/packed.hpp"

namespace pyindex::bindings {
namespace {

using Bytes = Array<std::uint8_t>;
using Shape = std::pair<Index, Index>;

struct Describer {
  Recipe recipe;
  std::vector<float> signs;

  Describer(Family family, Index side, std::vector<float> scales, Index grid, double ridge,
            bool colour, bool with_mean)
      : recipe{family, side, scales, grid, ridge, colour, with_mean} {
    require(side > 0 && side <= 512 && side % 16 == 0, "the side must be a multiple of 16");
    require(grid > 0 && grid < side && ridge > 0, "the grid and the ridge must be positive");
    for (const float scale : scales)
      require(scale > 0 && scale < 100, "scales must lie between 0 and 100");
    signs = mirror_signs(recipe);
  }

  Array<float> operator()(const std::vector<std::pair<Bytes, Bytes>> &planes, int threads) const {
    std::vector<Picture> pictures;
    for (const auto &[luma, chroma] : planes) {
      pictures.push_back({reading(luma), reading(chroma)});
      require(luma.shape(0) == 1 && chroma.shape(0) != 1, "expected one plane, then two or none");
    }
    Array<float> logs(
        {std::ssize(pictures), recipe.grid * recipe.grid, packed_length(std::ssize(signs))});
    without_gil(describe, pictures, recipe, writing(logs), threads);
    return logs;
  }
};

py::tuple prepare_picture(const Bytes &pixels, Shape luma_shape, Shape chroma_shape) {
  const auto in = reading(pixels);
  require(in.count > 0 && (in.cols == 1 || in.cols == 3), "expected grey or RGB pixels");
  Bytes luma({Index{1}, luma_shape.first, luma_shape.second});
  Bytes chroma({in.cols - 1, chroma_shape.first, chroma_shape.second});
  without_gil(prepare, in, PictureView<std::uint8_t>{writing(luma), writing(chroma)});
  return py::make_tuple(luma, chroma);
}

} // namespace

void bind_descriptor(py::module_ &module) {
  py::enum_<Family>(module, "Family", py::module_local())
      .value("aligned", Family::aligned)
      .value("object", Family::object)
      .value("texture", Family::texture)
      .value("tuzel", Family::tuzel)
      .value("patches", Family::patches);
  module.def("prepare_picture", prepare_picture);
  module.def("integrate", [](const Bytes &steps) { // Too brief to be worth giving up the GIL.
    const auto in = reading(steps);
    Bytes planes({in.count, in.rows, in.cols});
    integrate(in, writing(planes));
    return planes;
  });
  py::class_<Describer>(module, "Describer", py::module_local())
      .def(py::init<Family, Index, std::vector<float>, Index, double, bool, bool>())
      .def_readonly("mirror_signs", &Describer::signs)
      .def("__call__", &Describer::operator());
}

} // namespace pyindex::bindings
