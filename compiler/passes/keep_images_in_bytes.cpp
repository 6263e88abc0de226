#include <cfloat>

#include "compiler/ops/formulas.h"
#include "compiler/passes/byte_layers.h"
#include "compiler/passes/byte_segments.h"
#include "compiler/passes/channel_steps.h"
#include "compiler/trace/rewriter.h"

namespace symtrace {
namespace {

/// What calibration found, as weights.
struct Measurements {
  /// f32[2, channels], for each image that is rounded: its steps, and its bytes for zero.
  std::map<Value, prim::Weight> scales;
  /// f32[channels], for the image of each convolution.
  std::map<Value, prim::Weight> means;
};

struct ByteImage {
  Tensor bytes;
  Tensor scales;

  Tensor steps() const { return pick(scales, 0, 0); }
  Tensor zeros() const { return pick(scales, 0, 1); }
};

/// Filters that have taken in the steps of their channels, and have then been rounded.
struct RoundedFilters {
  RoundedFilters(const prim::Convolution& geometry, Tensor filters, const ByteImage& image,
                 Tensor means)
      : steps(image.steps()) {
    const Shape shape = filters.shape();
    const Expr groups = geometry.groups;
    const Shape by_group = {product(sublist(shape, 0, -2)), filters.size(-2), groups,
                            floor_div(shape.back(), groups)};
    const auto for_each_weight = [&](Tensor of_channels) {
      return insert_axis(transpose(reshape(of_channels, {groups, by_group[1]}), 0, 1), 2);
    };
    const auto total = [](Tensor x) { return flatten(sum(x, {0, 1})); };
    const Tensor real = reshape(filters, by_group) * for_each_weight(steps);
    // The bound costs half a bit, and lets x86 do without VNNI at over twice the speed. Rounding
    // may add a half to each of four weights.
    constexpr int kLargestSum = 126;
    const Tensor most = ByteLayer(geometry, reshape(real, shape), true).largest_sums();
    scales = maximum(most / kLargestSum, FLT_MIN);
    const Tensor exact = real / reshape(scales, sublist(by_group, 2));
    const Tensor whole = map(Function::Rint, {exact});
    layer.emplace(geometry, reshape(whole, shape), true);
    totals = total(whole);
    // On average, the errors of the weights add this much. It is taken away with the zeros.
    const Tensor bias = total((whole - exact) * for_each_weight(means / steps));
    offsets = total(whole * for_each_weight(image.zeros())) + bias;
  }

  Tensor steps;
  std::optional<ByteLayer> layer;
  /// For each filter.
  Tensor scales;
  Tensor totals;
  Tensor offsets;
};

class ByteRewriter : public Rewriter {
 public:
  ByteRewriter(const Trace& trace, const BytePlan& plan, const Measurements& measurements)
      : Rewriter(trace), plan_(plan), measurements_(measurements) {
    builder().share_repeats();
  }

 private:
  const ByteSegment* segment() const {
    return done_ < plan_.segments.size() ? &plan_.segments[done_] : nullptr;
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (segment() != nullptr && segment()->next == &operation) {
      finish_segment();
      builder().set_origin(operation.origin);
      return keep(operation, lookup_all(operation.operands));
    }
    Tensors results = plan_.convolutions.contains(&operation)
                          ? Tensors{with_fixed_scales(operation, operands[1])}
                          : keep(operation, operands);
    if (segment() != nullptr && results.size() == 1 &&
        segment()->replaced.contains(operation.results[0])) {
      bind(operation.results[0], results[0]);
      const ByteImage image = in_bytes(operation.results[0]);
      results[0] = (convert(image.bytes, DType::F32) - image.zeros()) * image.steps();
    }
    return results;
  }

  void add_writebacks() override {
    if (segment() != nullptr) {
      finish_segment();
    }
    Rewriter::add_writebacks();
  }

  ByteImage in_bytes(Value value) {
    if (!images_.contains(value)) {
      const ByteImage image =
          segment()->moved.contains(value) ? moved(*source().producer(value)) : rounded(value);
      images_.emplace(value, image);
    }
    return images_.at(value);
  }

  ByteImage rounded(Value value) {
    const Tensor x = lookup(value);
    ByteImage image{.scales = builder().emit(measurements_.scales.at(value))};
    const Tensors results =
        builder().emit_all(prim::RoundToBytes{!segment()->values.contains(value)},
                           {x, byte_table(x.size(-1), {1 / image.steps(), image.zeros()})});
    const Tensor loss = convert(results[1], DType::F32) / max(product(sublist(x.shape(), 1)), 1);
    const auto same_batch =
        std::ranges::find_if(losses_, [&](Tensor each) { return each.size(0) == loss.size(0); });
    if (same_batch != losses_.end()) {
      *same_batch = *same_batch + loss;
    } else {
      losses_.push_back(loss);
    }
    image.bytes = results[0];
    return image;
  }

  ByteImage moved(const Operation& operation) {
    Tensors operands = lookup_all(operation.operands);
    Tensors scales;
    for (const Value piece : moved_images(operation)) {
      const ByteImage image = in_bytes(piece);
      operands[scales.size()] = image.bytes;
      scales.push_back(image.scales);
    }
    builder().set_origin(operation.origin);
    ByteImage image{builder().emit(operation.primitive, operands), concat(scales, 1)};
    if (const auto* part = operation.as<prim::Slice>();
        part != nullptr && part->axis == image.bytes.rank() - 1) {
      image.scales = slice(image.scales, 1, part->start, part->length, part->step);
    }
    return image;
  }

  Tensor with_fixed_scales(const Operation& convolution, Tensor floats) {
    const ByteImage image = in_bytes(convolution.operands[0]);
    builder().set_origin(convolution.origin);
    const Tensor means = builder().emit(measurements_.means.at(convolution.operands[0]));
    const RoundedFilters& filters =
        filters_
            .try_emplace(&convolution, *convolution.as<prim::Convolution>(), floats, image, means)
            .first->second;
    const Tensor sums = filters.layer->sums(image.bytes, image.zeros());
    return (convert(sums, DType::F32) - filters.offsets) * filters.scales;
  }

  /// The same filters, and a step and a zero for each image.
  Tensor with_own_scales(const Operation& convolution, Tensor image) {
    const RoundedFilters& filters = filters_.at(&convolution);
    const Tensors fitted = builder().emit_all(
        prim::FitToBytes{}, {with_whole_words(image), with_whole_words(1 / filters.steps)});
    const auto range = [&](int index) { return slice(fitted[1], 1, index, 1); };
    const Shape for_each_image = replaced(Shape(image.rank(), 1), 0, image.size(0));
    const Tensor sums = convert(filters.layer->sums(fitted[0], range(1)), DType::F32);
    return (sums - reshape(range(1), for_each_image) * filters.totals) * filters.scales *
           reshape(range(0), for_each_image);
  }

  /// Whether, for some image, clipping has added more error than rounding does anyway.
  Expr has_clipped() {
    constexpr double kErrorOfRounding = 1.0 / 12;  // the mean of its square, in steps
    constexpr size_t kFewestCounted = 4;
    const double most =
        kErrorOfRounding * static_cast<double>(std::max(segment()->rounded.size(), kFewestCounted));
    Tensor any = fill(builder(), 0, DType::B8, {1});
    for (const Tensor loss : losses_) {
      any = any | reduce(loss > most, Combiner::Max, {0});
    }
    const Expr symbol = builder().fresh_symbol(kClippedStem);
    builder().emit_all(prim::Item{symbol}, {convert(reshape(any, {}), DType::I64)});
    return truth(symbol);
  }

  /// What a region takes from outside must be stored, so it makes its own views and fills.
  Tensor again(Value value, std::map<Value, Tensor>& made) {
    const Operation* const producer = source().producer(value);
    if (made.contains(value)) {
      return made.at(value);
    }
    const bool is_own = segment()->values.contains(value);
    if (!is_own && (producer == nullptr || is_stored(value) ||
                    !(producer->is_view() || producer->is<prim::Fill, prim::Iota>()))) {
      return lookup(value);
    }
    Tensors operands;
    for (const Value operand : producer->operands) {
      operands.push_back(again(operand, made));
    }
    builder().set_origin(producer->origin);
    return made[value] = plan_.convolutions.contains(producer)
                             ? with_own_scales(*producer, operands[0])
                             : keep(*producer, operands)[0];
  }

  /// Whether an earlier segment has handed it on.
  bool is_stored(Value value) {
    const Tensor now = lookup(value);
    return now.from<prim::Branch>() != nullptr;
  }

  void finish_segment() {
    const prim::Branch branch{has_clipped()};
    std::vector<Region> regions;
    regions.push_back(builder().region(branch, 0, {}, [&](const Tensors& /*arguments*/) {
      std::map<Value, Tensor> made;
      for (const Operation* operation : segment()->operations) {
        again(operation->results[0], made);
      }
      Tensors exits;
      for (const Value exit : segment()->exits) {
        exits.push_back(made.at(exit));
      }
      return exits;
    }));
    regions.push_back(builder().region(
        branch, 1, {}, [&](const Tensors& /*arguments*/) { return lookup_all(segment()->exits); }));
    const Tensors results = builder().emit_all(branch, {}, std::move(regions));
    for (size_t index = 0; index < results.size(); ++index) {
      bind(segment()->exits[index], results[index]);
    }
    images_.clear();
    losses_.clear();
    ++done_;
  }

  const BytePlan& plan_;
  const Measurements& measurements_;
  size_t done_ = 0;
  std::map<const Operation*, RoundedFilters> filters_;
  /// Of the segment at hand. Its losses are summed for each size of batch.
  std::map<Value, ByteImage> images_;
  Tensors losses_;
};

/// Adds them to the trace's weights, or gives the reason why it cannot.
std::variant<Measurements, std::string> measure(Trace& trace, const BytePlan& plan,
                                                Calibration& calibration) {
  std::set<Value> rounded;
  std::set<Value> convolved;
  for (const ByteSegment& segment : plan.segments) {
    rounded.insert(segment.rounded.begin(), segment.rounded.end());
  }
  for (const Operation* convolution : plan.convolutions) {
    convolved.insert(convolution->operands[0]);
  }
  std::set<Value> wanted = rounded;
  wanted.insert(convolved.begin(), convolved.end());
  std::map<Value, ChannelStatistics> seen;
  std::string fault = calibration.observe(
      trace, {wanted.begin(), wanted.end()}, [&](Value value, std::span<const Sample> samples) {
        seen.try_emplace(value, *trace.type(value).shape.back().constant(), samples);
      });
  if (!fault.empty()) {
    return fault;
  }
  Measurements measurements;
  for (const Value value : wanted) {
    const Expr channels = trace.type(value).shape.back();
    if (rounded.contains(value)) {
      measurements.scales[value] =
          add_statistics(trace, seen.at(value).steps_and_zeros(), {2, channels});
    }
    if (convolved.contains(value)) {
      measurements.means[value] = add_statistics(trace, seen.at(value).means(), {channels});
    }
  }
  return measurements;
}

}  // namespace

std::optional<Trace> keep_images_in_bytes(const Trace& given, const QuantizationContext& context) {
  if (context.left_for_bytes->empty()) {
    return std::nullopt;
  }
  Trace trace = simplify(choose_layouts(given));
  const BytePlan plan = plan_byte_images(trace, context);
  const auto measured = plan.convolutions.empty() ? std::string("floats suit its convolutions")
                                                  : measure(trace, plan, *context.calibration);
  const std::string* const fault = std::get_if<std::string>(&measured);
  bool has_products = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    has_products = has_products || operation.is<prim::PackQuantized>();
    if (plan.convolutions.contains(&operation)) {
      context.remark(operation,
                     fault != nullptr
                         ? "f32, since " + *fault
                         : "weights i8 for each filter; image u8, with calibrated scales");
    }
  });
  if (fault == nullptr) {
    return ByteRewriter(trace, plan, std::get<Measurements>(measured)).run("keep images in bytes");
  }
  if (!has_products) {
    context.remarks.push_back(
        {kWarning, "", "--activations changes no layer of this model: " + *fault});
  }
  return std::nullopt;
}

}  // namespace symtrace
