#include "compiler/passes/byte_segments.h"

#include <cmath>

#include "compiler/passes/byte_layers.h"
#include "compiler/passes/convolution_costs.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Layers = std::set<const Operation*>;

/// Whether it could do the same to bytes, with their channels' steps.
bool moves_bytes(const Trace& trace, const Operation& operation) {
  if (!operation.is<prim::Concat, prim::Slice, prim::Resample>() ||
      trace.type(operation.results[0]).rank() < 3) {
    return false;
  }
  for (const Value image : joined(moved_images(operation), operation.results)) {
    if (trace.type(image).shape.back().constant().value_or(0) < rt::kBytesInWord) {
      return false;
    }
  }
  const int last = trace.type(operation.results[0]).rank() - 1;
  if (const auto* part = operation.as<prim::Slice>()) {
    return part->axis != last || (part->start.is_static() && part->step.is_static());
  }
  const auto* joint = operation.as<prim::Concat>();
  return joint != nullptr ? joint->axis == last : is_pooled_in_bytes(trace, operation);
}

/// Products are left out, since they are rounded by their own rules.
bool can_repeat(const Operation& operation) {
  return operation.is_view() ||
         operation.is<prim::Map, prim::Convert, prim::Concat, prim::Update, prim::Gather,
                      prim::Reduce, prim::Resample, prim::Convolution>();
}

/// Leaves out the layers that would not repay rounding their images, until all the rest do.
Layers profitable(const Trace& trace, std::map<const Operation*, double> saved) {
  // For an element that passes through memory as a float, and not as a byte.
  constexpr double kCyclesPerFloat = 0.3;
  for (size_t before = 0; before != saved.size();) {
    before = saved.size();
    const auto passes_on = [&](const Operation& operation) {
      return operation.is<prim::Map>() || moves_bytes(trace, operation);
    };
    std::unordered_set<Value> fed;
    std::unordered_set<Value> feeding;
    const auto& operations = trace.computation.operations;
    const auto is_fed = [&](Value value) { return fed.contains(value); };
    for (const auto& each : operations) {
      if (saved.contains(each.get()) ||
          (passes_on(*each) && std::ranges::any_of(each->operands, is_fed))) {
        fed.insert(each->results[0]);
      }
    }
    for (auto at = operations.rbegin(); at != operations.rend(); ++at) {
      if (saved.contains(at->get()) || (passes_on(**at) && feeding.contains((*at)->results[0]))) {
        feeding.insert((*at)->operands.begin(), (*at)->operands.end());
      }
    }
    std::erase_if(saved, [&](const auto& entry) {
      const auto traffic = [&](Value image, const std::unordered_set<Value>& in_bytes) {
        const double cycles = kCyclesPerFloat * trace.estimate(trace.type(image).count());
        return in_bytes.contains(image) ? cycles : -cycles;
      };
      const Operation& layer = *entry.first;
      return entry.second + traffic(layer.operands[0], fed) + traffic(layer.results[0], feeding) <
             0;
    });
  }
  Layers layers;
  for (const auto& [layer, cycles] : saved) {
    layers.insert(layer);
  }
  return layers;
}

Layers chosen_layers(const Trace& trace, const QuantizationContext& context) {
  std::set<const Operation*> outermost;
  for (const auto& operation : trace.computation.operations) {
    outermost.insert(operation.get());
  }
  std::vector<std::pair<const Operation*, std::string>> objections;
  std::map<const Operation*, double> saved;
  for_each_operation(trace.computation, [&](const Operation& layer) {
    const auto* geometry = layer.as<prim::Convolution>();
    if (geometry == nullptr || !context.left_for_bytes->contains(layer.origin.get())) {
      return;
    }
    std::string reason = objection_to_bytes(*geometry, trace.type(layer.operands[1]).shape);
    if (!outermost.contains(&layer)) {
      reason = "it lies in a loop or a branch";
    } else if (product(sublist(trace.type(layer.operands[0]).shape, 1, -1)) == 1) {
      reason = "one pixel says too little of a channel's range";
    }
    const auto in_bytes = [&](Tensor image, Tensor filters) {
      return ByteLayer(*geometry, filters, true)
          .sums(with_whole_words(convert(image, DType::U8)),
                fill(*image.builder, 0, DType::F32, {1}));
    };
    if (reason.empty()) {
      saved[&layer] = cycles_saved(trace, layer, in_bytes, context);
    }
    objections.emplace_back(&layer, reason.empty() ? "that is quicker" : reason);
  });
  Layers layers = profitable(trace, std::move(saved));
  for (const auto& [layer, reason] : objections) {
    if (!layers.contains(layer)) {
      context.remark(*layer, "f32, since " + reason);
    }
  }
  return layers;
}

std::vector<ByteSegment> segments_of(const Trace& trace, const Layers& layers) {
  std::vector<ByteSegment> segments(1);
  for (const auto& operation : trace.computation.operations) {
    ByteSegment& open = segments.back();
    const bool follows = std::ranges::any_of(
        operation->reads(), [&](Value value) { return open.values.contains(value); });
    if (follows && !can_repeat(*operation)) {
      open.next = operation.get();
      segments.emplace_back();
    } else if (follows || layers.contains(operation.get())) {
      open.operations.push_back(operation.get());
      open.values.insert(operation->results[0]);
    }
  }
  std::erase_if(segments, [](const ByteSegment& each) { return each.operations.empty(); });
  return segments;
}

class SegmentPlanner {
 public:
  SegmentPlanner(const Trace& trace, const Layers& layers, ByteSegment& segment)
      : trace_(trace), layers_(layers), segment_(segment) {}

  void run(const std::multimap<Value, const Operation*>& users) {
    for (const Operation* operation : segment_.operations) {
      if (layers_.contains(operation)) {
        want_bytes(operation->operands[0]);
      }
    }
    follow_sums();
    for (const Value value : segment_.values) {
      bool is_exit = false;
      bool reads_bytes = sums_behind_.contains(value) && segment_.rounded.contains(value) &&
                         *trace_.type(value).shape.back().constant() >= rt::kBytesInWord;
      for (auto [at, end] = users.equal_range(value); at != end; ++at) {
        const Operation* const user = at->second;
        is_exit = is_exit || user == nullptr || user->results.empty() ||
                  !segment_.values.contains(user->results[0]);
        reads_bytes = reads_bytes && !is_exit &&
                      (layers_.contains(user) ||
                       user->is<prim::Map, prim::Concat, prim::Slice, prim::Resample>());
      }
      if (is_exit) {
        segment_.exits.push_back(value);
      } else if (reads_bytes) {
        segment_.replaced.insert(value);
      }
    }
  }

 private:
  void want_bytes(Value image) {
    if (!segment_.values.contains(image) || !moves_bytes(trace_, *trace_.producer(image))) {
      segment_.rounded.insert(image);
    } else if (segment_.moved.insert(image).second) {
      for (const Value piece : moved_images(*trace_.producer(image))) {
        want_bytes(piece);
      }
    }
  }

  /// Follows each layer's sums through pointwise operations. Where two meet, as a shortcut meets
  /// its block, the first must wait in memory, and does so in bytes.
  void follow_sums() {
    for (const Operation* operation : segment_.operations) {
      const Value result = operation->results[0];
      if (layers_.contains(operation)) {
        sums_behind_[result] = result;
      }
      std::map<Value, Value> meeting;  // the operands, by the sums that they come from
      for (const Value operand :
           operation->is<prim::Map>() ? operation->operands : std::vector<Value>()) {
        if (sums_behind_.contains(operand) && !segment_.rounded.contains(operand)) {
          meeting[sums_behind_.at(operand)] = operand;
        }
      }
      if (!meeting.empty()) {
        sums_behind_[result] = meeting.rbegin()->first;
      }
      if (meeting.size() == 2 && operation->primitive == Primitive(prim::Map{Function::Add}) &&
          trace_.type(result).dtype == DType::F32 &&
          *trace_.type(result).shape.back().constant() >= rt::kBytesInWord) {
        segment_.rounded.insert(meeting.begin()->second);
      }
    }
  }

  const Trace& trace_;
  const Layers& layers_;
  ByteSegment& segment_;
  std::unordered_map<Value, Value> sums_behind_;
};

}  // namespace

std::vector<Value> moved_images(const Operation& operation) {
  return operation.is<prim::Concat>() ? operation.operands : sublist(operation.operands, 0, 1);
}

BytePlan plan_byte_images(const Trace& trace, const QuantizationContext& context) {
  BytePlan plan{chosen_layers(trace, context)};
  plan.segments = segments_of(trace, plan.convolutions);
  std::multimap<Value, const Operation*> users;
  for (const auto& operation : trace.computation.operations) {
    for (const Value value : operation->reads()) {
      users.emplace(value, operation.get());
    }
  }
  for (const Value value : trace.returned()) {
    users.emplace(value, nullptr);
  }
  for (ByteSegment& segment : plan.segments) {
    SegmentPlanner(trace, plan.convolutions, segment).run(users);
  }
  return plan;
}

}  // namespace symtrace
