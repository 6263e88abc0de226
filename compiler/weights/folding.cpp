#include "compiler/weights/folding.h"

#include <deque>

#include "compiler/backends/reference/reference_executor.h"
#include "compiler/support/parallel.h"
#include "compiler/trace/builder.h"

namespace symtrace {
namespace {

using Deliver = std::function<void(Value, int64_t, std::span<const char>)>;

/// A band and those that it is made from fit in a core's cache.
constexpr int64_t kBandBytes = 256 << 10;

/// A value that is not held is computed again for each reader. This bounds the repeats.
constexpr int kMostFusedOperations = 64;

/// Calls `work` for bands that cover `value`. `widest` is the size of the largest value that is
/// computed along with it.
void for_each_band(const FoldedValue& value, int64_t widest,
                   const std::function<void(Band)>& work) {
  const int64_t rows = value.all_rows().count;
  const int64_t bands = value.has_bands() ? std::max<int64_t>(widest / kBandBytes, 1) : 1;
  const int64_t height = std::max<int64_t>((rows + bands - 1) / bands, 1);
  in_parallel(std::max<int64_t>((rows + height - 1) / height, 1), [&](size_t index) {
    const int64_t first = static_cast<int64_t>(index) * height;
    work({first, std::min(height, rows - first)});
  });
}

Bytes whole_of(const FoldedValue& value, int64_t widest) {
  if (value.is_alias() && value.operands().empty()) {
    return value.read(value.all_rows());
  }
  const std::shared_ptr<char[]> whole(new char[value.bytes()]);
  for_each_band(value, widest, [&](Band band) {
    value.write(band, whole.get() + band.first * value.row_bytes());
  });
  return whole;
}

class Evaluation {
 public:
  Evaluation(const Trace& trace, bool wants_whole) : trace_(trace) {
    for (const auto& operation : trace.computation.operations) {
      if (operation->results.size() != 1 ||
          !(operation->is<prim::Weight>() || reference_call(trace, *operation))) {
        throw InvalidTrace("'{}' cannot prepare weights", name_of(operation->primitive));
      }
    }
    for (const Value output : trace.returned()) {
      Node& node = add_with_sources(output);
      node.is_output = true;
      node.is_held = node.is_held || wants_whole;
    }
    std::ranges::for_each(nodes_, fuse_operands);
  }

  void run(const Deliver& deliver) {
    for (Node& node : nodes_) {
      if (node.is_held) {
        const bool is_renamed = node.rows.is_alias() && node.fused == 1;
        node.rows.hold(is_renamed ? node.rows.read(node.rows.all_rows())
                                  : whole_of(node.rows, node.widest));
      }
      const auto deliver_band = [&](Band band) {
        const int64_t row_bytes = node.rows.row_bytes();
        deliver(node.value, band.first * row_bytes,
                {node.rows.read(band).get(), static_cast<size_t>(band.count * row_bytes)});
      };
      if (node.is_output) {
        node.is_held ? deliver_band(node.rows.all_rows())
                     : for_each_band(node.rows, node.widest, deliver_band);
      }
      release_after(node);
    }
  }

 private:
  struct Node {
    Value value;
    FoldedValue rows;
    std::vector<Node*> operands;
    bool is_output = false;
    /// Whether it is computed once and whole. If not, each reader computes the bands that it needs.
    bool is_held = false;
    /// Of what runs to compute a band: the operations, the largest value, and the held ones read.
    int fused = 1;
    int64_t widest = 0;
    std::set<Node*> sources;
    int readers_left = 0;

    bool runs() const { return is_held || is_output; }
  };

  /// Depth first, so that a weight is read just before its use, and dropped soon after.
  Node& add_with_sources(Value wanted) {
    for (std::vector<Value> pending = {wanted}; !by_value_.contains(wanted);) {
      const Operation& operation = *trace_.producer(pending.back());
      const auto missing = std::ranges::find_if(
          operation.operands, [&](Value operand) { return !by_value_.contains(operand); });
      if (missing != operation.operands.end()) {
        pending.push_back(*missing);
      } else {
        add(operation);
        pending.pop_back();
      }
    }
    return *by_value_.at(wanted);
  }

  void add(const Operation& operation) {
    std::vector<Node*> operands;
    std::vector<FoldedValue*> their_rows;
    for (const Value operand : operation.operands) {
      their_rows.push_back(&operands.emplace_back(by_value_.at(operand))->rows);
    }
    const auto* weight = operation.as<prim::Weight>();
    Node& node = nodes_.emplace_back(
        Node{operation.results[0],
             weight != nullptr ? FoldedValue(trace_.metadata->weights.at(weight->key))
                               : FoldedValue(trace_, operation, their_rows),
             operands});
    by_value_[node.value] = &node;
    const FoldedValue& rows = node.rows;
    node.is_held = !rows.has_bands() || rows.bytes() <= kBandBytes || rows.row_bytes() > kBandBytes;
    for (size_t operand = 0; operand < operands.size(); ++operand) {
      operands[operand]->is_held = operands[operand]->is_held || !rows.reads_bands_of(operand);
    }
  }

  static void fuse_operands(Node& node) {
    node.widest = node.rows.bytes();
    for (Node* operand : node.operands) {
      if (operand->is_held) {
        node.sources.insert(operand);
      } else {
        node.sources.insert(operand->sources.begin(), operand->sources.end());
        node.fused += operand->fused;
        node.widest = std::max(node.widest, operand->widest);
      }
    }
    node.is_held = node.is_held || node.fused > kMostFusedOperations;
    for (Node* source : node.sources) {
      source->readers_left += node.runs() ? 1 : 0;
    }
  }

  static void release_after(Node& node) {
    for (Node* source : node.sources) {
      if (node.runs() && --source->readers_left == 0) {
        source->rows.hold(nullptr);
      }
    }
    if (node.readers_left == 0) {
      node.rows.hold(nullptr);
    }
  }

  const Trace& trace_;
  std::deque<Node> nodes_;
  std::map<Value, Node*> by_value_;
};

/// Adds to `recipe` the operations that make `value`.
Tensor copy_into(Builder& recipe, const Trace& trace, Value value,
                 std::map<Value, Tensor>& copies) {
  if (!copies.contains(value)) {
    const Operation& producer = *trace.producer(value);
    Tensors operands;
    for (const Value operand : producer.operands) {
      operands.push_back(copy_into(recipe, trace, operand, copies));
    }
    copies[value] = recipe.emit(producer.primitive, operands);
  }
  return copies[value];
}

template <class Storage>
std::pair<double, double> extremes(std::span<const char> bytes) {
  const auto* first = reinterpret_cast<const Storage*>(bytes.data());
  auto least = rt::widen(*first);
  auto greatest = least;
  for (const Storage element : std::span(first, bytes.size() / sizeof(Storage))) {
    const auto wide = rt::widen(element);
    least = wide < least ? wide : least;
    greatest = wide > greatest ? wide : greatest;
  }
  return {least, greatest};
}

}  // namespace

std::pair<double, double> range_of_folded(const Trace& trace, Value value) {
  Builder recipe(trace.metadata);
  std::map<Value, Tensor> copies;
  const Value wanted = copy_into(recipe, trace, value, copies).value;
  recipe.add_output({.kind = Port::Kind::Tensor, .tensor = wanted});
  std::pair<double, double> range;
  evaluate_folded(recipe.finish(""), [&](Value, std::span<const char> bytes) {
    if (!bytes.empty()) {
      rt::with_storage_type(trace.type(value).dtype,
                            [&]<class Storage>(Storage) { range = extremes<Storage>(bytes); });
    }
  });
  return range;
}

Bytes read_weight(const WeightData& weight) {
  const FoldedValue value(weight);
  return whole_of(value, value.bytes());
}

void evaluate_folded(const Trace& trace,
                     const std::function<void(Value, std::span<const char>)>& deliver) {
  Evaluation(trace, true).run([&](Value value, int64_t /*offset*/, std::span<const char> bytes) {
    deliver(value, bytes);
  });
}

void evaluate_in_parts(const Trace& trace, const Deliver& deliver) {
  Evaluation(trace, false).run(deliver);
}

}  // namespace symtrace
