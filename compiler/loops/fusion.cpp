#include "compiler/loops/fusion.h"

#include <algorithm>

#include "compiler/loops/coordinates.h"
#include "compiler/loops/lowering.h"

namespace symtrace {
namespace {

/// Bounds the size of a kernel, and the depth of the recursion that lowers it.
constexpr size_t kMostMembers = 256;

class Fuser {
 public:
  Fuser(const Trace& trace, const Facts& facts, const std::vector<const Operation*>& operations,
        std::set<Value> needed, const LibraryPolicy& policy, bool shares_among_rows)
      : trace_(trace),
        facts_(facts),
        operations_(operations),
        stored_(std::move(needed)),
        shares_among_rows_(shares_among_rows) {
    for (const Value value : stored_) {
      reasons_[value] = "it is a result, or something that does not fuse reads it";
    }
    for (const Operation* operation : operations) {
      own_.insert(operation->results.begin(), operation->results.end());
      if (const std::optional<LibraryUse> use = policy(*operation)) {
        for (const Value each : operation->results) {
          library_[each] = *use;
        }
      } else {
        note_if_free(*operation);
      }
    }
    find_users();
  }

  /// Works backwards, so that each kernel has asked for what it loads before that is reached.
  Fusion run() {
    // Pairs come first, since anything but their own epilogue would read them in short runs.
    for (const bool pairs : {true, false}) {
      for (const auto& [value, use] : library_) {
        if (use.takes_epilogue && halves_of(value).empty() != pairs) {
          attach_epilogue(value);
        }
      }
    }
    Fusion fusion;
    for (auto at = operations_.rbegin(); at != operations_.rend(); ++at) {
      std::vector<Value> results = (*at)->results;
      std::erase_if(results, [&](Value result) { return !stored_.contains(result); });
      if (results.empty()) {
        continue;
      }
      const Value value = results[0];
      if ((*at)->is<prim::Reshape>()) {
        store((*at)->operands[0], reasons_[value]);
        fusion.aliases.push_back(value);
      } else {
        fusion.kernels.emplace_back(kernel_for(value)).other_results = sublist(results, 1);
      }
    }
    return fusion;
  }

 private:
  const Operation& producer(Value value) const { return *trace_.producer(value); }

  /// A library kernel may read what its operands are made from. What it passes over uses nothing.
  void find_users() {
    for (auto at = operations_.rbegin(); at != operations_.rend(); ++at) {
      const std::vector<Value>& results = (*at)->results;
      if (std::none_of(results.begin(), results.end(), [&](Value result) {
            return stored_.contains(result) || users_.contains(result);
          })) {
        continue;
      }
      if (const auto use = library_.find(results[0]); use != library_.end()) {
        for (const LibraryUse::Operand& operand : use->second.operands) {
          users_[operand.value].insert(results[0]);
        }
        continue;
      }
      for (const Value operand : (*at)->operands) {
        users_[operand].insert(results[0]);
      }
    }
  }

  bool store(Value value, std::string_view reason) {
    reasons_.try_emplace(value, reason);
    return stored_.insert(value).second;
  }

  std::string_view why_loaded(Value value) {
    if (library_.contains(value)) {
      return "a tuned kernel computes it";
    }
    if (own_.contains(value) && producer(value).is<prim::Concat, prim::Update>()) {
      return "it is written in pieces";
    }
    return users_[value].size() > 1 ? "several kernels use it" : "the kernel would be too large";
  }

  /// Arithmetic on positions reads no memory, so it is redone wherever it is needed.
  void note_if_free(const Operation& operation) {
    constexpr int kMostOperations = 48;
    const auto* map = operation.as<prim::Map>();
    if (!operation.is_view() && !operation.is<prim::Fill, prim::Iota, prim::Convert>() &&
        (map == nullptr || cost_of({.kind = LoopNode::Kind::Map, .function = map->function}) > 1)) {
      return;
    }
    int size = 1;
    for (const Value operand : operation.operands) {
      const auto found = positional_.find(operand);
      size += found != positional_.end() ? found->second : kMostOperations;
    }
    if (size <= kMostOperations) {
      positional_[operation.results[0]] = size;
    }
  }

  bool is_free(Value value) const {
    const Operation& operation = producer(value);
    const bool widens =
        operation.is<prim::Convert>() && (is_half(trace_.type(operation.operands[0]).dtype) ||
                                          trace_.type(operation.operands[0]).dtype == DType::I8);
    return operation.is_view() || widens || positional_.contains(value);
  }

  bool can_inline(Value value) const {
    return own_.contains(value) && !stored_.contains(value) && !library_.contains(value) &&
           !producer(value).is<prim::Concat, prim::Update>();
  }

  /// A concatenation that only another one uses.
  bool is_piece_of_a_joint(Value value) {
    return own_.contains(value) && !stored_.contains(value) && producer(value).is<prim::Concat>() &&
           users_[value].size() == 1 && producer(*users_[value].begin()).is<prim::Concat>();
  }

  /// The two slices that part a product's alternating columns, if nothing else reads it.
  std::vector<Value> halves_of(Value product) {
    if (!library_.at(product).takes_pairs || users_[product].size() != 1) {
      return {};
    }
    const Value pairs = *users_[product].begin();
    const std::vector<Value> halves(users_[pairs].begin(), users_[pairs].end());
    const Shape& matrix = trace_.type(product).shape;
    const auto is_half = [&](int index) {
      return producer(halves[index]).primitive == Primitive(prim::Slice{2, index, 1, 1}) &&
             !stored_.contains(halves[index]);
    };
    const bool matches =
        matrix.size() == 2 && producer(pairs).is<prim::Reshape>() &&
        trace_.type(pairs).shape ==
            Shape{matrix[0], floor_div(matrix[1], 2 * kPairedColumns), 2, kPairedColumns} &&
        mod(matrix[1], 2 * kPairedColumns) == 0 && !stored_.contains(pairs) && halves.size() == 2 &&
        is_half(0) && is_half(1);
    return matches ? halves : std::vector<Value>();
  }

  /// Follows a product through the pointwise operations that keep each element in its place, up to
  /// the last value that all of them flow into.
  void attach_epilogue(Value product) {
    Value root = product;
    std::set<Value> chain = {product};
    const std::vector<Value> halves = halves_of(product);
    std::set<Value> waiting = halves.empty() ? users_[product] : std::set<Value>();
    for (const Value half : halves) {
      chain.insert({producer(half).operands[0], half});
      waiting.insert(users_[half].begin(), users_[half].end());
    }
    for (Value last = product;
         !waiting.empty() && !stored_.contains(last) && chain.size() < kMostMembers / 4;) {
      last = waiting.extract(waiting.begin()).value();
      if (!producer(last).is<prim::Map, prim::Convert, prim::Reshape>() ||
          in_epilogue_.contains(last)) {
        break;
      }
      chain.insert(last);
      root = waiting.empty() && !producer(last).is<prim::Reshape>() ? last : root;
      waiting.insert(users_[last].begin(), users_[last].end());
    }
    in_epilogue_.insert(chain.begin(), chain.upper_bound(root));
    store(root, "it ends the pointwise operations that follow a product");
    products_[root] = product;
  }

  /// A value joins if it is free, or if nothing outside the group uses it.
  FusionGroup grow(Value root) {
    FusionGroup group{.root = root, .shares_among_rows = shares_among_rows_};
    if (const auto found = products_.find(root); found != products_.end()) {
      group.product = found->second;
      group.halves = root != found->second ? halves_of(found->second) : std::vector<Value>();
      group.column_axes = library_.at(found->second).column_axes;
    }
    std::set<Value> exclusive;
    for (std::set<Value> pending = {root}; !pending.empty();) {
      const Value value = pending.extract(std::prev(pending.end())).value();
      const std::set<Value>& users = users_[value];
      const bool only_here = value == root || std::includes(exclusive.begin(), exclusive.end(),
                                                            users.begin(), users.end());
      const bool fits = ((can_inline(value) && (only_here || is_free(value))) ||
                         (only_here && is_piece_of_a_joint(value))) &&
                        group.members.size() < kMostMembers;
      if (value == group.product || !(value == root || in_chain(value, group) || fits)) {
        continue;
      }
      group.members.insert(value);
      if (only_here) {
        exclusive.insert(value);
      }
      if (is_free(value)) {
        group.free.insert(value);
      }
      pending.insert(producer(value).operands.begin(), producer(value).operands.end());
    }
    return group;
  }

  bool in_chain(Value value, const FusionGroup& group) const {
    return group.product && in_epilogue_.contains(value) && !stored_.contains(value);
  }

  Kernel kernel_for(Value root) {
    Kernel kernel{.result = root, .unfused = reasons_[root]};
    FusionGroup group{.product = root};
    if (!library_.contains(root) || products_.contains(root)) {
      while (kernel.nests.empty()) {
        group = grow(root);
        Lowered lowered = lower(trace_, facts_, group);
        if (lowered.unfit && !store(*lowered.unfit, "its user would compute it too many times")) {
          throw InternalError("fusion cannot place '{}'", trace_[*lowered.unfit].name);
        }
        kernel.nests = std::move(lowered.nests);
      }
    }
    for (const LoopNest& nest : kernel.nests) {
      for (const Value input : nest.inputs()) {
        store(input, why_loaded(input));
      }
    }
    if (group.product) {
      group.members.insert(*group.product);
      kernel.library_call = &producer(*group.product);
      kernel.has_ragged_blocks = library_.at(*group.product).has_ragged_blocks;
      for (const LibraryUse::Operand& operand : library_.at(*group.product).operands) {
        kernel.operands.push_back(view_of(operand));
        store(kernel.operands.back().buffer, "a tuned kernel reads it from memory");
      }
    }
    for (const Value member : group.members) {
      kernel.operations.push_back(&producer(member));
    }
    return kernel;
  }

  /// Looks through as many views as strides can express.
  StridedView view_of(const LibraryUse::Operand& operand) const {
    IndexSpace space(trace_, facts_);
    const Shape shape = space.shape_of(operand.value);
    Coordinates counters;
    for (const Expr extent : shape) {
      counters.push_back(extent == 1 ? 0 : space.counter(extent));
    }
    const Expr dense = space.offset(counters, shape);
    StridedView best{operand.value, 0, dense_strides(shape)};
    Coordinates at = counters;
    for (Value value = operand.value; can_inline(value) && producer(value).is_view();) {
      at = space.through(producer(value), at);
      value = producer(value).operands[0];
      StridedView view{value, space.offset(at, space.shape_of(value)), {}};
      const Expr whole = view.offset;
      for (const Expr counter : counters) {
        const Linear linear = linear_in(view.offset, counter).value_or(Linear{0, view.offset});
        view.strides.push_back(linear.slope);
        view.offset = linear.rest;
      }
      const auto varies = [](Expr expr) {
        return std::any_of(expr.symbols().begin(), expr.symbols().end(), IndexSpace::is_local);
      };
      if (!varies(view.offset) && std::none_of(view.strides.begin(), view.strides.end(), varies) &&
          (whole == view.offset + dense ||
           (!operand.must_be_dense && (!operand.accepts || operand.accepts(view.strides))))) {
        best = view;
      }
    }
    return best;
  }

  const Trace& trace_;
  const Facts& facts_;
  const std::vector<const Operation*>& operations_;
  std::set<Value> stored_;
  bool shares_among_rows_;
  std::unordered_map<Value, std::string_view> reasons_;  // for storing each
  std::set<Value> own_;
  std::unordered_map<Value, std::set<Value>> users_;
  std::map<Value, LibraryUse> library_;
  std::unordered_map<Value, int> positional_;  // how many operations it takes to redo each
  std::unordered_map<Value, Value> products_;  // by the root of their epilogue
  std::set<Value> in_epilogue_;
};

}  // namespace

std::vector<Value> Kernel::reads() const {
  std::vector<Value> buffers;
  for (const StridedView& operand : operands) {
    buffers.push_back(operand.buffer);
  }
  for (const LoopNest& nest : nests) {
    buffers = joined(std::move(buffers), nest.inputs());
  }
  return buffers;
}

std::optional<Value> Kernel::copied_base(const Trace& trace) const {
  if (!trace.producer(result)->is<prim::Update>()) {
    return std::nullopt;
  }
  const LoopNest& first = nests[0];
  const bool copies = first.nodes.size() == 1 && first.nodes[0].kind == LoopNode::Kind::Load &&
                      first.nodes[0].expr == first.output_offset;
  return copies ? std::optional(first.nodes[0].buffer) : std::nullopt;
}

Fusion fuse(const Trace& trace, const Facts& facts, const std::vector<const Operation*>& operations,
            const std::set<Value>& needed, const LibraryPolicy& policy, bool shares_among_rows) {
  return Fuser(trace, facts, operations, needed, policy, shares_among_rows).run();
}

bool has_loop_form(const Operation& operation) {
  return operation.is_view() ||
         operation.is<prim::Fill, prim::Iota, prim::Map, prim::Convert, prim::Concat, prim::Update,
                      prim::Gather, prim::Reduce, prim::MatMul>();
}

}  // namespace symtrace
