// Stored models depend on every constant here: change a family only by adding a new one.
#include "features.hpp"

namespace pyindex {
namespace {

// The sigma, in pixels, of the blur that estimates local brightness and contrast.
constexpr float neighbourhood = 4;

/// First and second derivatives at one scale, weighted to have similar magnitudes.
struct Jet {
  Plane x, y, xx, yy, xy;

  Jet(const Plane &plane, float scale) {
    const Plane smooth = blur(plane, scale);
    x = along_x(smooth);
    y = along_y(smooth);
    xx = along_x(x, 2 * scale);
    yy = along_y(y, 2 * scale);
    xy = along_y(x, 3 * scale);
  }

  Plane slope() const {
    return (x.square() + y.square()).sqrt();
  }
  Plane inverse_contrast() const {
    return (blur(slope(), neighbourhood) + 0.002f).inverse();
  }
};

// Lighting multiplies brightness, so in the log it is a slowly varying offset.
Plane log_of(const Plane &grey) {
  return (grey + 0.02f).log();
}

void add_position(Features &features, Index side) {
  const float reach = 1 - 1 / static_cast<float>(side);
  const Eigen::ArrayXf ramp = Eigen::ArrayXf::LinSpaced(side, -reach, reach);
  Plane x(side, side);
  Plane y(side, side);
  for (Index row = 0; row < side; ++row) {
    x.row(row) = ramp;
    y.row(row) = ramp[row];
  }
  features.add(std::move(y));
  features.add(std::move(x), -1);
}

void add_aligned(Features &features, const Plane &grey, const Recipe &recipe) {
  const Plane log = log_of(grey);
  const Plane detail = log - blur(log, neighbourhood);
  add_position(features, recipe.side);
  features.add(0.3f * detail / (blur(detail.square(), 1.5f * neighbourhood) + 1e-4f).sqrt());
  for (const float scale : recipe.scales) {
    const Jet jet(log, scale);
    const Plane gain = jet.inverse_contrast();
    for (const Plane *derivative : {&jet.x, &jet.y, &jet.xx, &jet.yy, &jet.xy})
      features.add(0.5f * (*derivative * gain).tanh(),
                   derivative == &jet.x || derivative == &jet.xy ? -1.f : 1.f);
  }
}

void add_object(Features &features, const Plane &grey, const Recipe &recipe) {
  const Plane log = log_of(grey);
  add_position(features, recipe.side);
  features.add(2 * grey);
  for (const float scale : recipe.scales) {
    const Jet jet(log, scale);
    const auto add_root = [&](const auto &size) {
      features.add((2.5f * scale * size).sqrt());
    };
    add_root(jet.slope());
    add_root((jet.xx + jet.yy).max(0.f));
    add_root((-jet.xx - jet.yy).max(0.f));
    add_root(((jet.xx - jet.yy).square() + (jet.xy * (4.f / 3)).square()).sqrt());
  }
}

void add_texture(Features &features, const Plane &grey, const Recipe &recipe) {
  const Plane log = log_of(grey);
  features.add(2 * grey);
  for (const float scale : recipe.scales) {
    const Jet jet(log, scale);
    const Plane gain = jet.inverse_contrast();
    for (const Plane *derivative : {&jet.x, &jet.y, &jet.xx, &jet.yy, &jet.xy})
      features.add(0.5f * (derivative->abs() * gain).sqrt());
  }
}

void add_tuzel(Features &features, const Plane &grey, const Recipe &recipe) {
  const Plane x = along_x(grey);
  const Plane y = along_y(grey);
  add_position(features, recipe.side);
  features.add(grey);
  for (const Plane &derivative : {x, y, along_x(x), along_y(y)})
    features.add(derivative.abs());
}

void add_patches(Features &features, const Plane &grey, const Recipe &recipe) {
  const auto shifted = [&](Index by) {
    using Indices = Eigen::Array<Index, Eigen::Dynamic, 1>;
    const Index last = recipe.side - 1;
    return Indices(Indices::LinSpaced(recipe.side, by, by + last).max(Index{0}).min(last));
  };
  for (Index down = -2; down <= 2; ++down)
    for (Index across = -2; across <= 2; ++across)
      features.add(grey(shifted(down), shifted(across)), 0); // Mirroring reorders these.
}

Plane channel(Stack<const std::uint8_t> planes, Index index, float zero, Index side) {
  Plane plane(planes.rows, planes.cols);
  const std::uint8_t *__restrict from = planes[index].data();
  float *__restrict to = plane.data();
  const Index size = plane.size();
  for (Index i = 0; i < size; ++i)
    to[i] = (from[i] - zero) * (1 / 255.f);
  return resize(std::move(plane), side, side);
}

void add_colour(Features &features, const Plane &grey, const Picture &picture, float weight) {
  const Index side = grey.rows();
  const auto difference = [&](Index index, float unit) -> Plane {
    if (picture.chroma.count == 0)
      return Plane::Zero(side, side);
    return unit * channel(picture.chroma, index, 128, side);
  };
  // These planes hold each primary colour minus the brightness.
  const Plane blue = difference(0, 1.772f);
  const Plane red = difference(1, 1.402f);
  const Plane green = (0.299f * red + 0.114f * blue) * (-1 / 0.587f);
  const Plane gain = weight / ((3 * grey + red + green + blue).max(0.f) + 0.1f);
  features.add((red - green) * gain);
  features.add(((red + green) * 0.5f - blue) * gain);
}

} // namespace

Features extract_features(const Picture &picture, const Recipe &recipe) {
  static constexpr decltype(&add_aligned) families[] = {add_aligned, add_object, add_texture,
                                                        add_tuzel, add_patches};
  const Plane grey = channel(picture.luma, 0, 0, recipe.side);
  Features features;
  families[static_cast<int>(recipe.family)](features, grey, recipe);
  if (recipe.colour)
    add_colour(features, grey, picture, recipe.family == Family::object ? 6 : 2);
  return features;
}

} // namespace pyindex
