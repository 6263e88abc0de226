// Resize, as a table for each axis. Positions are worked out in f32 and in the order that ONNX
// Runtime uses, since one that rounds the other way reads another element.
#include "compiler/frontend/onnx/rules.h"
#include "compiler/ops/resampling.h"

namespace symtrace::from_onnx {
namespace {

enum class Method : uint8_t { Nearest, Linear, Cubic };
enum class Placement : uint8_t {
  HalfPixel,
  Symmetric,
  PyTorch,
  Corners,
  Asymmetric,
  Crop,
  Shifted
};
enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up };

struct ResizedAxis {
  int axis = 0;
  Expr extent;
  Expr count;
  /// Of f32, with no dimensions. The last two are the region of interest.
  Tensor scale;
  Tensor from;
  Tensor to;
};

class Resizer {
 public:
  /// Upsample and the first Resize have fixed rules.
  Resizer(Node& node, bool is_old)
      : node_(node),
        builder_(node.builder()),
        is_old_(is_old),
        method_(static_cast<Method>(node.choice("mode", "nearest linear cubic"))),
        placement_(is_old ? Placement::Asymmetric
                          : static_cast<Placement>(node.choice(
                                "coordinate_transformation_mode",
                                "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                                "asymmetric tf_crop_and_resize tf_half_pixel_for_nn"))),
        rounding_(static_cast<Rounding>(
            node.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"))),
        sharpness_(node.real("cubic_coeff_a", -0.75)),
        outside_value_(node.real("extrapolation_value", 0)),
        excludes_outside_(node.flag("exclude_outside")),
        smooths_(node.flag("antialias") && method_ != Method::Nearest) {}

  Tensor run() {
    const Tensor x = node_.tensor();
    const std::vector<ResizedAxis> axes = changed_axes(x);
    const bool blends = method_ != Method::Nearest;
    if (blends && !is_float(x.dtype())) {
      throw Unsupported("only 'nearest' is supported on integers");
    }
    Tensor result = blends ? widen(x) : x;
    constexpr size_t kMostAtOnce = 3;
    for (size_t end = axes.size(), first = end; end > 0; end = first) {
      for (--first; first > 0 && end - first < kMostAtOnce &&
                    axes[first - 1].axis + 1 == axes[first].axis;) {
        --first;
      }
      result = along(result, {axes.begin() + first, axes.begin() + end});
    }
    for (const ResizedAxis& each :
         placement_ == Placement::Crop ? axes : std::vector<ResizedAxis>()) {
      const Tensor place = padded_to_rank(places(each), x.rank() - each.axis);
      result = where((place < 0) | (place > each.extent - 1), outside_value_, result);
    }
    return convert(result, x.dtype());
  }

 private:
  Tensor number(Expr value) const { return fill(builder_, value, DType::F32); }
  bool is_given(size_t input) { return node_.has(input) && node_.tensor(input).count() != 0; }

  Tensor given_scale(size_t index, size_t count) {
    if (node_.has("scales")) {
      return number(Expr::real(node_.reals("scales").at(index)));
    }
    const Tensor scales = reshape(convert(node_.tensor(is_old_ ? 1 : 2), DType::F32), {count});
    const Tensor scale = pick(scales, 0, index);
    const std::optional<Shape> known = node_.elements().known(scale);
    return known ? number(known->front()) : scale;
  }

  /// In f32, as a size.
  Expr whole_part(Tensor x) { return node_.elements().scalars(as_index(x)).at(0); }

  std::vector<ResizedAxis> changed_axes(Tensor x) {
    const Axes axes =
        node_.has("axes") ? axes_from(node_.integers("axes"), x.rank()) : axis_range(0, x.rank());
    const bool has_sizes = !is_old_ && is_given(3);
    const Shape sizes = has_sizes ? node_.sizes(3) : Shape();
    const bool has_region = !is_old_ && is_given(1) && placement_ == Placement::Crop;
    const int policy = node_.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (has_sizes && (is_given(2) || sizes.size() != axes.size())) {
      throw InvalidTrace("it needs either a scale or a size for each axis");
    }
    std::vector<ResizedAxis> all;
    for (size_t index = 0; index < axes.size(); ++index) {
      const Expr extent = x.size(axes[index]);
      const auto bound = [&](size_t side) {
        return has_region
                   ? pick(convert(node_.tensor(1), DType::F32), 0, side * axes.size() + index)
                   : number(side);
      };
      const Tensor scale =
          has_sizes ? number(sizes[index]) / extent : given_scale(index, axes.size());
      const bool stays = !has_sizes && filler_of(scale).value_or(0).number() == 1;
      const Expr count =
          has_sizes ? sizes[index] : (stays ? extent : whole_part(number(extent) * scale));
      all.push_back({axes[index], extent, count, scale, bound(0), bound(1)});
    }
    if (has_sizes && policy != 0) {
      keep_proportions(all, policy == 1 ? Function::Minimum : Function::Maximum);
    }
    std::erase_if(all, [&](const ResizedAxis& each) {
      return !has_region && builder_.facts().proves_equal(each.count, each.extent) &&
             ((has_sizes && policy == 0) || filler_of(each.scale).value_or(0).number() == 1);
    });
    for (const ResizedAxis& each : all) {
      node_.require(both(less(0, each.extent), less_equal(0, each.count)));
    }
    std::ranges::sort(all, {}, &ResizedAxis::axis);
    return all;
  }

  void keep_proportions(std::vector<ResizedAxis>& all, Function choice) {
    Tensor scale = all.at(0).scale;
    for (const ResizedAxis& each : all) {
      scale = map(choice, {scale, each.scale});
    }
    for (ResizedAxis& each : all) {
      each.scale = scale;
      each.count = whole_part(scale * each.extent + 0.5);
    }
  }

  /// Where in the source each element of the result lies.
  Tensor places(const ResizedAxis& each) const {
    const Tensor target = convert(iota(builder_, each.count), DType::F32);
    const Tensor is_single = fill(builder_, less_equal(each.count, 1), DType::B8);
    const Tensor centred = (target + 0.5) / each.scale - 0.5;
    const Expr last = each.extent - 1;
    const Expr steps = max(each.count - 1, 1);
    switch (placement_) {
      case Placement::HalfPixel:
        return centred;
      case Placement::Symmetric:
        return number(each.extent) / 2 * (1 - each.count / (each.scale * each.extent)) + centred;
      case Placement::PyTorch:
        return where(is_single, 0, centred);
      case Placement::Corners:
        return target * last / steps;
      case Placement::Asymmetric:
        return target / each.scale;
      case Placement::Shifted:
        return (target + 0.5) / each.scale;
      default:
        return where(is_single, 0.5 * (each.from + each.to) * last,
                     each.from * last + target * (each.to - each.from) * last / steps);
    }
  }

  Tensor nearest(const ResizedAxis& each) const {
    const Tensor place = places(each);
    const auto ceil = [](Tensor x) { return map(Function::Ceil, {x}); };
    const Tensor choices[] = {ceil(place - 0.5), floor(place + 0.5), floor(place), ceil(place)};
    const Tensor rounded = is_old_ ? where(each.scale < 1, choices[3], choices[2])
                                   : choices[static_cast<int>(rounding_)];
    return clamp(as_index(rounded), 0, each.extent - 1);
  }

  Taps blended(const ResizedAxis& each, DType dtype) {
    const int radius = method_ == Method::Linear ? 1 : 2;
    const Tensor squeeze = smooths_ ? minimum(each.scale, 1) : number(1);
    const Expr reach = smooths_ ? whole_part(map(Function::Ceil, {radius / squeeze})) : radius;
    node_.require(less(0, reach));
    const Tensor place = insert_axis(places(each), 1);
    const Tensor step = iota(builder_, 2 * reach) + (1 - reach);
    const Tensor position = as_index(floor(place)) + step;
    const Tensor distance = abs((convert(step, DType::F32) - (place - floor(place))) * squeeze);
    Tensor weights = where(distance < radius,
                           radius == 1 ? 1 - distance : cubic_filter(distance, sharpness_), 0);
    if (excludes_outside_) {
      weights = where((position >= 0) & (position < each.extent), weights, 0);
    }
    weights = excludes_outside_ || smooths_ ? weights / sum(weights, {1}) : weights;
    return {clamp(position, 0, each.extent - 1), convert(weights, dtype)};
  }

  Tensor along(Tensor x, const std::vector<ResizedAxis>& neighbours) {
    Tensors positions;
    Tensors weights;
    for (const ResizedAxis& each : neighbours) {
      const Taps taps = method_ == Method::Nearest ? Taps{nearest(each)} : blended(each, x.dtype());
      positions.push_back(taps.positions);
      weights = taps.weights ? joined(weights, {*taps.weights}) : weights;
    }
    const int first = neighbours[0].axis;
    return weights.empty() ? rearrange(x, first, positions)
                           : builder_.emit(prim::Resample{first, Combiner::Sum},
                                           joined(joined({x}, positions), weights));
  }

  Node& node_;
  Builder& builder_;
  bool is_old_;
  Method method_;
  Placement placement_;
  Rounding rounding_;
  double sharpness_;
  double outside_value_;
  bool excludes_outside_;
  bool smooths_;
};

}  // namespace

void add_resizing(Rules& table) {
  table.add("Resize", [](Node& node) { return Resizer(node, node.version() < 11).run(); });
  table.add("Upsample", [](Node& node) { return Resizer(node, true).run(); });
}

}  // namespace symtrace::from_onnx
