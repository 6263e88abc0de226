#include <fnmatch.h>

#include <array>
#include <cfloat>

#include "compiler/passes/convolution_costs.h"
#include "compiler/passes/quantization.h"
#include "compiler/support/text.h"
#include "compiler/trace/quantized.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Whether the pattern matches some whole parts of a dotted path, as "attention" or "layer.1*" do.
/// The names of ONNX's nodes have slashes for some of the dots.
bool names(std::string pattern, std::string path) {
  std::ranges::replace(pattern, '/', '.');
  std::ranges::replace(path, '/', '.');
  return std::ranges::any_of(std::array{"{}", "{}.*", "*.{}", "*.{}.*"}, [&](const char* form) {
    return fnmatch(fmt::format(fmt::runtime(form), trim(pattern)).c_str(), path.c_str(), 0) == 0;
  });
}

std::string key_behind(const Trace& trace, Value weights) {
  const Operation* producer = trace.producer(weights);
  while (!producer->operands.empty()) {
    producer = trace.producer(producer->operands[0]);
  }
  return producer->is<prim::Weight>() ? producer->as<prim::Weight>()->key : "";
}

/// Adds the products whose results become `value` by being moved, or by gaining a bias.
void add_sources(const Trace& trace, Value value, std::set<const Operation*>& products,
                 int steps = 12) {
  const Operation* producer = trace.producer(value);
  if (producer == nullptr || steps == 0) {
    return;
  }
  const auto* map = producer->as<prim::Map>();
  if (producer->is<prim::MatMul>()) {
    products.insert(producer);
  } else if (producer->is_view() || producer->is<prim::Convert, prim::Gather>() ||
             (map != nullptr && map->function == Function::Add)) {
    add_sources(trace, producer->operands[0], products, steps - 1);
  } else if (producer->is<prim::Update, prim::Scatter, prim::Concat>() &&
             producer->operands.size() > 1) {
    add_sources(trace, producer->operands[1], products, steps - 1);  // what is new in a cache
  }
}

/// The products that make an attention's values, and not its queries as well.
std::set<const Operation*> value_projections(const Trace& trace) {
  std::set<const Operation*> values;
  std::set<const Operation*> queries;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (operation.is<prim::Attention, prim::RaggedAttention>()) {
      add_sources(trace, operation.operands[0], queries);
      add_sources(trace, operation.operands[2], values);
    } else if (operation.is<prim::StoreInPages>()) {
      add_sources(trace, operation.operands[2], values);
    } else if (operation.is<prim::PagedAttention>()) {
      add_sources(trace, operation.operands[0], queries);
    }
  });
  std::erase_if(values, [&](const Operation* each) { return queries.contains(each); });
  return values;
}

Tensor permuted_once(Tensor x, const Axes& order) {
  return emit_simplified(*x.builder, prim::Permute{order}, {x});
}

/// The rows of a table that is stored in `bits`, where each group of a row has a scale.
Tensor narrow_rows(Tensor table, Tensor indices, int bits) {
  if (bits == 16) {
    return widen(gather(convert(table, DType::BF16), 0, {indices}));
  }
  const Expr depth = table.size(1);
  const Expr group = mod(depth, rt::kLargestGroup) == 0 ? rt::kLargestGroup : depth;
  const Tensor groups = reshape(widen(table), {table.size(0), floor_div(depth, group), group});
  const Tensor scales = maximum(reduce(abs(groups), Combiner::Max, {2}) / INT8_MAX, FLT_MIN);
  const Tensor whole = convert(map(Function::Rint, {groups / scales}), DType::I8);
  return reshape(convert(gather(whole, 0, {indices}), DType::F32) * gather(scales, 0, {indices}),
                 joined(indices.shape(), {depth}));
}

int group_of_bytes(int64_t depth) {
  const bool pads_less = rt::ceil_div(depth, rt::Run::kLength) % 2 != 0;
  return static_cast<int>(pads_less ? rt::Run::kLength : rt::kLargestGroup);
}

class Quantizer {
 public:
  /// Adds the weights that calibration makes to the trace.
  Quantizer(Trace& trace, const QuantizationContext& context)
      : trace_(trace),
        context_(context),
        precision_(context.precision),
        folded_(folded_values(trace)),
        value_projections_(value_projections(trace)),
        unused_patterns_(precision_.kept_float.begin(), precision_.kept_float.end()) {
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (operation.is<prim::MatMul, prim::GroupedMatMul, prim::Convolution>()) {
        choose(operation, operation.operands[1]);
      }
    });
    for_each_operation(trace.computation, [&](const Operation& operation) {
      // Other tables, such as the sines of a rotary embedding, are indexed but not learned.
      const bool is_embedding = operation.origin->target.find("embedding") != std::string::npos;
      if (is_lookup(operation)) {
        tables_.insert(operation.operands[0]);
      }
      if (is_lookup(operation) && is_embedding && is_asked() &&
          !tied_.contains(operation.operands[0])) {
        choose(operation, operation.operands[0]);
      }
    });
    if (context.calibration != nullptr && asked_bits() <= 8) {
      calibrate(trace);
    }
    note_idle_flags();
  }

  bool changes_nothing() const { return formats_.empty(); }

  std::optional<Tensor> operator()(Builder& builder, const Operation& operation,
                                   const Tensors& operands) const {
    if (is_lookup(operation) && tied_.contains(operation.operands[0])) {
      const Operation& product = *tied_.at(operation.operands[0]);
      const Tensor rows =
          builder.emit(prim::Dequantize{}, {packed_for(product, operands[0]), operands[1]});
      return convert(smoothed_for(product, rows), operands[0].dtype());
    }
    const auto found = formats_.find(&operation);
    if (found == formats_.end()) {
      return std::nullopt;
    }
    const prim::PackQuantized& format = found->second;
    if (is_lookup(operation)) {
      return convert(narrow_rows(operands[0], operands[1], format.bits), operands[0].dtype());
    }
    if (const auto* geometry = operation.as<prim::Convolution>()) {
      return convolution(*geometry, operands[0], operands[1], format);
    }
    const Tensor weights = packed_for(operation, permuted_once(operands[1], {1, 0}));
    const Tensor left = factor(smoothed_for(operation, operands[0]), format);
    return builder.emit(prim::QuantizedMatMul{}, joined({left, weights}, sublist(operands, 2)));
  }

 private:
  bool is_asked() const { return precision_.weights != WeightFormat::AsSaved || rounds(); }
  bool rounds() const { return precision_.activations != ActivationFormat::AsSaved; }

  bool is_lookup(const Operation& operation) const {
    return operation.is<prim::Gather>() && operation.as<prim::Gather>()->axis == 0 &&
           operation.operands.size() == 2 && trace_.type(operation.operands[0]).rank() == 2;
  }

  int asked_bits() const {
    if (precision_.weights == WeightFormat::Int4) {
      return 4;
    }
    if (precision_.weights == WeightFormat::Int5 || precision_.weights == WeightFormat::Int6) {
      return precision_.weights == WeightFormat::Int5 ? 5 : 6;
    }
    return precision_.weights == WeightFormat::Int8 ||
                   precision_.activations == ActivationFormat::Int8
               ? 8
               : 16;
  }

  void choose(const Operation& layer, Value weights) {
    const TensorType& type = trace_.type(weights);
    if (!folded_.contains(weights) || folded_.contains(layer.results[0]) || !is_float(type.dtype)) {
      return;
    }
    // Without a flag nothing is rounded, and only tuned kernels gain by the other form.
    const ExecutorTraits claimant = context_.claimant(trace_, layer);
    if (!is_asked() &&
        (type.dtype != DType::BF16 || !claimant.multiplies_narrow || !claimant.is_tuned)) {
      return;
    }
    if (const std::string reason = objection(layer, weights); !reason.empty()) {
      context_.remark(layer, fmt::format("{}, since {}", name_of(type.dtype), reason));
      first_objection_ = first_objection_.empty() ? reason : first_objection_;
      return;
    }
    if (is_for_bytes(layer)) {
      context_.left_for_bytes->insert(layer.origin.get());
      return;
    }
    const prim::PackQuantized format = formats_[&layer] = format_for(layer, type.shape);
    if (const Operation* view = trace_.producer(weights);
        layer.is<prim::MatMul>() && view->is<prim::Permute>()) {
      tied_[view->operands[0]] = &layer;
    }
    if (layer.is<prim::MatMul, prim::GroupedMatMul>()) {
      products_.push_back({&layer, context_.remarks.size()});
    }
    context_.remark(layer, describe(layer, format));
  }

  std::string describe(const Operation& layer, const prim::PackQuantized& format) const {
    const std::string stored =
        to_string({{format.bits, format.group, format.bits == 16 ? 0 : 2}, format.rotates});
    if (is_lookup(layer)) {
      return fmt::format("a table of {}", stored);
    }
    const std::string_view rounded = format.bits == 16 ? "bf16" : "i8";
    return fmt::format("weights {}; activations {}", stored,
                       rounds() ? rounded : name_of(trace_.type(layer.operands[1]).dtype));
  }

  /// Whether its weights have shorter tails than a bell curve, as uniform ones do.
  bool has_flat_weights(const Operation& product) const {
    constexpr double kMostKurtosis = 2.4;
    const std::vector<float> weights = context_.calibration->constant(trace_, product.operands[1]);
    double squares = 0;
    double fourths = 0;
    for (const double weight : weights) {
      squares += weight * weight;
      fourths += weight * weight * weight * weight;
    }
    return fourths * static_cast<double>(weights.size()) < kMostKurtosis * squares * squares;
  }

  /// Error feedback gains by a rotation at any width, since it can then make up for the errors of
  /// a strong input within its own group. But flat weights would lose more by their new tails.
  bool fits_rotated() const {
    const auto is_flat = [&](const auto& each) { return has_flat_weights(*each.first); };
    return rounds() && (asked_bits() == 8 || !std::ranges::all_of(products_, is_flat));
  }

  LayerToFit request_for(const Operation& layer, int64_t depth, bool rotates) const {
    const auto in_bits = [&](int bits) {
      return prim::PackQuantized{bits, bits == 8 ? group_of_bytes(depth) : int{rt::Run::kLength},
                                 rotates};
    };
    LayerToFit request{.product = &layer,
                       .asked = in_bits(asked_bits()),
                       .plain = in_bits(formats_.at(&layer).bits),
                       .stands_apart = value_projections_.contains(&layer)};
    for (const int bits : asked_bits() == 8 ? std::vector{8} : std::vector{4, 5, 6, 8}) {
      request.formats.push_back(in_bits(bits));
    }
    if (const Operation* view = trace_.producer(layer.operands[1]);
        view->is<prim::Permute>() && tables_.contains(view->operands[0])) {
      request.table = view->operands[0];
    }
    return request;
  }

  void calibrate(Trace& trace) {
    std::vector<LayerToFit> requests;
    std::vector<size_t> remarks;
    const bool rotates = fits_rotated();
    for (const auto& [layer, remark] : products_) {
      if (const int64_t depth = *trace.type(layer->operands[1]).shape[0].constant();
          depth % rt::Run::kLength == 0) {
        requests.push_back(request_for(*layer, depth, rotates));
        remarks.push_back(remark);
      } else {
        context_.remarks[remark].text += "; not calibrated, since its depth is no multiple of 32";
      }
    }
    if (requests.empty()) {
      return;
    }
    const std::vector<LayerFit> fits = context_.calibration->fit(trace, requests);
    std::multimap<double, Remark, std::greater<>> shares;
    for (size_t index = 0; index < fits.size(); ++index) {
      const Operation& layer = *requests[index].product;
      Remark& remark = context_.remarks[remarks[index]];
      const auto* fitted = std::get_if<FittedLayer>(&fits[index]);
      if (fitted == nullptr) {
        remark.text += "; not calibrated, since " + std::get<std::string>(fits[index]);
        continue;
      }
      fitted_[&layer] = *fitted;
      remark.text = describe(layer, formats_[&layer] = fitted->format) + "; calibrated";
      if (fitted->share) {
        shares.emplace(
            *fitted->share,
            Remark{"share of the weights' error", remark.subject,
                   fmt::format("{:.1f}%, in {} bits", 100 * *fitted->share, fitted->format.bits)});
      }
    }
    for (const auto& [share, remark] : shares) {
      context_.remarks.push_back(remark);
    }
    if (fitted_.empty()) {
      context_.remarks.push_back(
          {kWarning, "", "no product is calibrated, since " + std::get<std::string>(fits[0])});
    }
  }

  /// Of a product's weights, as [columns, depth].
  Tensor packed_for(const Operation& product, Tensor weights) const {
    Builder& builder = *weights.builder;
    const auto found = fitted_.find(&product);
    if (found == fitted_.end()) {
      return builder.emit(formats_.at(&product), {weights});
    }
    const FittedLayer& fitted = found->second;
    return builder.emit(
        fitted.format,
        {builder.emit(fitted.integers), fill(builder, 0, DType::F32, {1, 1}),
         builder.emit(fitted.scales),
         fitted.smoothing ? widen(weights) / builder.emit(*fitted.smoothing) : weights});
  }

  /// The input of a product, or rows of its weights.
  Tensor smoothed_for(const Operation& product, Tensor x) const {
    const auto found = fitted_.find(&product);
    return found != fitted_.end() && found->second.smoothing
               ? widen(x) * x.builder->emit(*found->second.smoothing)
               : x;
  }

  bool is_kept(const Operation& layer, Value weights) {
    bool kept = false;
    for (const std::string& pattern : precision_.kept_float) {
      if (names(pattern, layer.origin->module_path()) ||
          names(pattern, key_behind(trace_, weights))) {
        unused_patterns_.erase(pattern);
        kept = true;
      }
    }
    return kept;
  }

  /// Why a layer stays as it is, if it does.
  std::string objection(const Operation& layer, Value weights) {
    constexpr int64_t kLeastTable = 1 << 16;
    const TensorType& type = trace_.type(weights);
    if (is_kept(layer, weights)) {
      return "--keep-float names it";
    }
    const bool is_on_gpu = context_.is_on_gpu(trace_, layer);
    if (is_on_gpu ? layer.is<prim::Convolution>() : !context_.can_quantize(trace_, layer)) {
      return "its executor has no narrow kernels";
    }
    if (type.dtype == DType::F64) {
      return "double precision is never narrowed";
    }
    if (is_asked() && asked_bits() == 16 && !rounds() && is_half(type.dtype) &&
        (type.dtype == DType::F16 || is_lookup(layer) || is_on_gpu)) {
      return "it has 16 bits already";
    }
    const auto size = [&](int axis) { return *sublist(type.shape, axis)[0].constant(); };
    if (is_lookup(layer)) {
      return size(0) * size(1) < kLeastTable ? "it is too small to gain" : "";
    }
    if (is_for_bytes(layer)) {
      return "";
    }
    if (const auto* geometry = layer.as<prim::Convolution>()) {
      if (!rounds() && (type.dtype != DType::BF16 || asked_bits() != 16)) {
        return "a convolution is narrowed only with --activations";
      }
      if (geometry->groups != 1 || type.rank() < 3 || type.rank() > 4) {
        return "a narrow convolution has one group, and one or two dimensions";
      }
    } else if (type.rank() != 2) {
      return "it has a batch of weights";
    }
    if (layer.is<prim::GroupedMatMul>() &&
        mod(trace_.type(layer.results[0]).shape[1], rt::Packing::kColumns) != 0) {
      return "a group's columns do not fill whole panels";
    }
    if (size(-2) < rt::Run::kLength || size(-1) < rt::Packing::kColumns) {
      return "it is too small to gain";
    }
    return layer.is<prim::Convolution>() && is_asked() && is_slower_narrow(layer)
               ? "that is quicker"
               : "";
  }

  bool is_for_bytes(const Operation& layer) const {
    // An image in bytes cannot hold a NaN, so one would spread to all its pixels.
    return layer.is<prim::Convolution>() && context_.calibration != nullptr && rounds() &&
           !precision_.is_strict && asked_bits() == 8 &&
           trace_.type(layer.operands[1]).dtype == DType::F32;
  }

  bool is_slower_narrow(const Operation& layer) const {
    const auto narrowed = [&](Tensor image, Tensor weights) {
      return convolution(*layer.as<prim::Convolution>(), image, weights,
                         format_for(layer, weights.shape()));
    };
    return cycles_saved(trace_, layer, narrowed, context_) < 0;
  }

  prim::PackQuantized format_for(const Operation& layer, const Shape& shape) const {
    // Errors in the scores of a vocabulary are averaged by no later layer.
    constexpr int64_t kVocabulary = 16;
    if (asked_bits() == 16) {
      return {16, kGroupOfBFloat16};
    }
    const int64_t depth = *shape[shape.size() - (is_lookup(layer) ? 1 : 2)].constant();
    if (is_lookup(layer)) {
      return {8, static_cast<int>(depth % rt::kLargestGroup == 0 ? rt::kLargestGroup : depth)};
    }
    const bool scores = layer.is<prim::MatMul>() && *shape[1].constant() >= kVocabulary * depth;
    // In 4 bits, the values of SmolLM2's attention, a fortieth of its weights, cause a third of its
    // error.
    if (asked_bits() < 8 && !scores && !value_projections_.contains(&layer)) {
      return {asked_bits(),
              rt::Run::kLength};  // a rotation would lose what a group's own range gains
    }
    return {8, group_of_bytes(depth), rounds()};
  }

  Tensor factor(Tensor x, const prim::PackQuantized& format) const {
    if (!rounds()) {
      return x;
    }
    return format.bits == 16
               ? convert(x, DType::BF16)
               : x.builder->emit(prim::Quantize{format.group, format.rotates, format.bits}, {x});
  }

  Tensor convolution(const prim::Convolution& geometry, Tensor image, Tensor weights,
                     const prim::PackQuantized& format) const {
    Builder& builder = *image.builder;
    const int last = image.rank() - 1;
    const Shape pixels = sublist(image.shape(), 0, -1);
    const Expr padding = mod(-weights.size(-2), format.group);
    const Tensor filters =
        pad(permuted_once(weights, joined({last}, axis_range(0, last))), last, 0, padding);
    const Tensor packed = builder.emit(
        format, {reshape(filters, {filters.size(0), product(sublist(filters.shape(), 1))})});
    const Tensor rows = factor(reshape(image, {product(pixels), image.size(-1)}), format);
    const Tensor whole = format.bits == 16 ? pad(rows, 1, 0, padding) : rows;
    return builder.emit(prim::QuantizedConvolution{sublist(weights.shape(), 0, -2),
                                                   geometry.strides, geometry.padding_before,
                                                   geometry.padding_after, geometry.dilations},
                        {reshape(whole, joined(pixels, {whole.size(1)})), packed});
  }

  void note_idle_flags() const {
    const auto note = [&](std::string text) {
      context_.remarks.push_back({kWarning, "", std::move(text)});
    };
    bool has_any = false;
    for_each_operation(trace_.computation, [&](const Operation& operation) {
      has_any = has_any || operation.is<prim::Quantize, prim::ByteConvolution>();
    });
    if (is_asked() && formats_.empty() && context_.left_for_bytes->empty() &&
        !(rounds() && has_any)) {
      note(fmt::format(
          "{} changes no layer of this model: {}", rounds() ? "--activations" : "--weights",
          first_objection_.empty() ? "no product has float weights as its right factor"
                                   : "the first stays as it is, since " + first_objection_));
    }
    for (const std::string& pattern : unused_patterns_) {
      note(is_asked() ? fmt::format("--keep-float '{}' names no layer that has weights to round; "
                                    "--explain --verbose lists them",
                                    one_line(pattern))
                      : "--keep-float has no effect without --weights or --activations");
    }
  }

  const Trace& trace_;
  const QuantizationContext& context_;
  const Precision& precision_;
  std::unordered_set<Value> folded_;
  std::set<const Operation*> value_projections_;
  std::set<std::string> unused_patterns_;
  std::string first_objection_;
  std::unordered_map<const Operation*, prim::PackQuantized> formats_;
  /// Those that are rounded, each with the index of its remark.
  std::vector<std::pair<const Operation*, size_t>> products_;
  std::unordered_map<const Operation*, FittedLayer> fitted_;
  std::unordered_set<Value> tables_;
  /// The products that pack the transposes of tables. A lookup reads that form, so that they are
  /// stored once.
  std::unordered_map<Value, const Operation*> tied_;
};

}  // namespace

std::optional<Trace> quantize(const Trace& trace, const QuantizationContext& context) {
  Trace source = trace;
  const Quantizer quantizer(source, context);
  return quantizer.changes_nothing() ? std::nullopt
                                     : std::optional(rewrite(source, "quantize", quantizer));
}

}  // namespace symtrace
