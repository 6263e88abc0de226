#include <algorithm>

#include "compiler/passes/live_rows.h"
#include "compiler/passes/padded_outputs.h"
#include "compiler/passes/passes.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Kind = SparseUse::Kind;

constexpr const char* kTopic = "padding";
/// All are made before the first layer and kept, so a mask for each layer would cost too much.
constexpr size_t kMostMasks = 4;

/// How one batch is to be packed.
struct Outline {
  std::vector<std::pair<const Operation*, SparseUse>> uses;
  /// One for each distinct mask.
  std::vector<const Operation*> attentions;
  /// Those that get zeros for their padding.
  std::map<Value, PaddedOutput> outputs;
};

using Outlines = std::map<size_t, Outline>;

DemandRules rules_for(const Trace& trace, const PaddedBatches& batches,
                      const std::map<Value, PaddedOutput>& outputs) {
  const auto pass_on = [&trace, &batches, constants = constant_values(trace)](
                           const Operation& operation, const Wish& wish) {
    std::optional<OperandRows> operands;
    if (!operation.is<prim::Attention>()) {
      return constants.contains(operation.results[0])
                 ? operands
                 : rows_of_operands(trace, operation, wish.rows, false);
    }
    if (batches.can_be_ragged(operation, wish)) {
      operands = OperandRows(3, row_axes(trace.type(operation.operands[0]).shape, 2, 0));
      operands->resize(operation.operands.size());
    }
    return operands;
  };
  const auto wishes_of = [&batches](const Operation& operation) {
    std::map<size_t, Wish> wishes;
    for (const SparseUse& use : batches.sparse_uses(operation)) {
      wishes[use.operand] = use.wish;
    }
    return wishes;
  };
  DemandRules rules{pass_on, wishes_of};
  for (const auto& [value, output] : outputs) {
    rules.outputs[value] = output.wish;
  }
  return rules;
}

bool mask_alike(const Operation& a, const Operation& b) {
  return sublist(a.operands, 3) == sublist(b.operands, 3) &&
         a.as<prim::Attention>()->causal == b.as<prim::Attention>()->causal;
}

bool is_masked(const Trace& trace, const PaddedBatches& batches, size_t batch) {
  const auto& operations = trace.computation.operations;
  return std::any_of(operations.begin(), operations.end(), [&](const auto& operation) {
    return batches.masks_padding(*operation) &&
           batches.rows_of(operation->results[0])->choice == batch;
  });
}

Outline outline_of(const Trace& trace, const PaddedBatches& batches, const RowDemand& demand,
                   size_t batch) {
  Outline outline;
  for (const RowOperation* each : demand.operations(batch)) {
    const auto is_alike = [&](const Operation* other) {
      return mask_alike(*other, *each->operation);
    };
    if (each->operation->is<prim::Attention>() && outline.attentions.size() <= kMostMasks &&
        std::none_of(outline.attentions.begin(), outline.attentions.end(), is_alike)) {
      outline.attentions.push_back(each->operation);
    }
  }
  for (const auto& operation : trace.computation.operations) {
    for (const SparseUse& use : batches.sparse_uses(*operation)) {
      if (use.wish.choice == batch && demand.find(operation->results[0]) == nullptr &&
          demand.find(operation->operands[use.operand]) != nullptr) {
        outline.uses.emplace_back(operation.get(), use);
      }
    }
  }
  return outline;
}

/// Whether the live rows can differ from call to call of one size.
bool is_decided_by_inputs(const Outline& outline, const PaddedBatches& batches) {
  const auto decides = [&](const Operation* operation, size_t operand) {
    return operand < operation->operands.size() &&
           batches.depends_on_inputs(operation->operands[operand]);
  };
  return std::any_of(outline.attentions.begin(), outline.attentions.end(),
                     [&](const Operation* attention) { return decides(attention, 3); }) ||
         std::any_of(outline.uses.begin(), outline.uses.end(), [&](const auto& each) {
           return each.second.kind != Kind::Range && decides(each.first, each.second.guide);
         });
}

/// Empty if the batch is to be packed.
std::string obstacle_to(const Trace& trace, const PaddedBatches& batches, const Outline& outline,
                        size_t batch) {
  if (outline.attentions.size() > kMostMasks) {
    return fmt::format("its attentions have more than {} masks", kMostMasks);
  }
  if (!outline.attentions.empty() && is_decided_by_inputs(outline, batches)) {
    return "";
  }
  if (!is_masked(trace, batches, batch)) {
    return "no input masks its attention";
  }
  for (const Port& output : trace.outputs) {
    const auto rows =
        output.kind == Port::Kind::Tensor ? batches.rows_of(output.tensor) : std::nullopt;
    if (rows && rows->choice == batch && outline.outputs.empty()) {
      return padded_outputs(trace, batches).contains(output.tensor)
                 ? fmt::format(
                       "'{}' returns the padded rows; --skip-padding would give zeros there",
                       output.name)
                 : fmt::format("'{}' returns rows of a sequence that no mask is known to pad",
                               output.name);
    }
  }
  const Operation* mixer = batches.last_mixer(batch);
  return mixer != nullptr ? mixer->origin->describe() + " reads the padded rows"
                          : "no attention's padded rows go unread";
}

class Packer : public RowRewriter {
 public:
  Packer(const Trace& source, const RowDemand& demand, const PaddedBatches& batches,
         const Outlines& outlines)
      : RowRewriter(source, demand), batches_(batches), outlines_(outlines) {
    for (const auto& [batch, outline] : outlines) {
      for (const auto& [operation, use] : outline.uses) {
        uses_.emplace(operation, use);
      }
    }
  }

  /// The number of live rows is taken to be that of all rows, wherever costs are weighed.
  Trace pack() {
    Trace packed = run("unpad");
    auto metadata = std::make_shared<Metadata>(*packed.metadata);
    for (const auto& [number, packing] : packings_) {
      const Batch& batch = batches_.batches()[number];
      metadata->examples[packing.rows] =
          static_cast<int64_t>(std::min(source().estimate(batch.sequences * batch.length), 0x1p31));
    }
    packed.metadata = std::move(metadata);
    return packed;
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& whole) override {
    Tensors operands = whole;
    for (auto [at, end] = uses_.equal_range(&operation); at != end; ++at) {
      const SparseUse& use = at->second;
      if (use.kind == Kind::Range) {
        return {sliced(operation, use.wish)};
      }
      const Value old = operation.operands[use.operand];
      const Tensor rows = operands[use.operand] = unpacked(old, use.wish, operation);
      // A weight of 0 would turn the repeat of an infinity into NaN.
      if (use.kind == Kind::Weighted || use.kind == Kind::Keys) {
        operands[use.operand] = zeroed(rows, use.wish, packing_of(use.wish.choice).is_kept);
      }
    }
    return keep(operation, operands);
  }

  void add_writebacks() override {
    Rewriter::add_writebacks();
    std::map<Value, Tensor> results;
    for (const auto& [batch, outline] : outlines_) {
      for (const auto& [value, output] : outline.outputs) {
        const Tensor rows = unpacked(value, output.wish, *source().producer(value));
        results[value] = zeroed(rows, output.wish, unpadded(output));
        builder().rename(results[value], source()[value].name);
      }
    }
    for (const auto& [value, tensor] : results) {
      bind(value, tensor);
    }
  }

  /// `stays` is bool [sequences, positions].
  static Tensor zeroed(Tensor rows, const Wish& wish, Tensor stays) {
    return where(along_rows(stays, rows.shape(), wish.rows), rows, 0);
  }

  /// The rows that were left out repeat others.
  Tensor unpacked(Value old, const Wish& wish, const Operation& user) {
    if (!is_on_rows(old)) {
      return lookup(old);
    }
    const Packing& packing = packing_of(wish.choice);
    const Tensor packed = chosen(old, wish, packing.pack);
    builder().set_origin(user.origin);
    return spread_rows(packed, packing.rows, packing.places, source().type(old).shape, wish.rows);
  }

  /// A product would read a slice of all the rows in place, and so they would all be stored.
  Tensor sliced(const Operation& operation, const Wish& wish) {
    const auto& part = *operation.as<prim::Slice>();
    const Packing& packing = packing_of(wish.choice);
    const Tensor packed = chosen(operation.operands[0], wish, packing.pack);
    builder().set_origin(operation.origin);
    RowAxes rows = wish.rows;
    rows.position.extent = part.length;
    return spread_rows(packed, packing.rows,
                       slice(packing.places, 1, part.start, part.length, part.step),
                       source().type(operation.results[0]).shape, rows);
  }

  Tensor attend(const RowOperation& each, Tensors operands, const RowChoice& /*choice*/) override {
    const auto& attention = *each.operation->as<prim::Attention>();
    const Packing& packing = packings_.at(each.wish.choice);
    if (operands.size() == 3) {
      const Shape& query = source().type(each.operation->operands[0]).shape;
      operands.push_back(broadcast_to(fill(builder(), 1, DType::B8), replaced(query, 3, query[2])));
    }
    return builder().emit(
        prim::RaggedAttention{attention.scale, attention.causal, attention.plain_softmax},
        joined(operands, {packing.starts, packing.firsts}));
  }

  const Packing& packing_of(size_t number) {
    if (const auto found = packings_.find(number); found != packings_.end()) {
      return found->second;
    }
    const Outline& outline = outlines_.at(number);
    const Batch& batch = batches_.batches()[number];
    Tensors seen;
    for (const Operation* attention : outline.attentions) {
      seen.push_back(seen_by(*attention));
    }
    Tensors wanted;
    for (const auto& [value, output] : outline.outputs) {
      wanted.push_back(unpadded(output));
    }
    for (const auto& [operation, use] : outline.uses) {
      wanted.push_back(rows_read(*operation, use));
    }
    builder().set_origin(std::make_shared<Origin>(Origin{"live_rows", "unpad", ""}));
    const Tensor all = broadcast_to(any_of(wanted), {batch.sequences, batch.length});
    return packings_.emplace(number, pack_live_rows(all, seen)).first->second;
  }

  static Tensor any_of(const Tensors& flags) {
    Tensor result = flags.at(0);
    for (const Tensor more : flags) {
      result = more == result ? result : result | more;
    }
    return result;
  }

  Tensor unpadded(const PaddedOutput& output) {
    Tensors flags;
    for (const Value mask : output.masks) {
      flags.push_back(unpadded_keys(lookup_ahead(mask)));
    }
    return any_of(flags);
  }

  Tensor seen_by(const Operation& attention) {
    const std::vector<Value>& operands = attention.operands;
    const Tensor mask = operands.size() == 4 ? distinct_part(lookup_ahead(operands[3]))
                                             : fill(builder(), 1, DType::B8, Shape(4, 1));
    return seen_keys(mask, source().type(operands[0]).shape[2], source().type(operands[1]).shape[2],
                     attention.as<prim::Attention>()->causal);
  }

  /// As bool [sequences, positions], where the first size may be 1.
  Tensor rows_read(const Operation& operation, const SparseUse& use) {
    if (use.kind == Kind::Range) {
      const auto& part = *operation.as<prim::Slice>();
      const Tensor positions = iota_along(builder(), use.wish.rows.position.extent, 1, 2);
      return (positions >= part.start) & (positions <= part.start + (part.length - 1) * part.step);
    }
    if (use.kind == Kind::Keys) {
      return any_in_rows(seen_by(operation), 3, 0);
    }
    if (use.kind == Kind::Indexed) {
      return rows_gathered(operation, use);
    }
    const Tensor guide = distinct_part(lookup_ahead(operation.operands[use.guide]));
    const Tensor flags = use.kind == Kind::WhereFalse ? ~guide : convert(guide, DType::B8);
    return any_in_rows(flags, use.guide_position, use.guide_sequence);
  }

  Tensor rows_gathered(const Operation& gather, const SparseUse& use) {
    const auto index = [&](size_t operand) {
      return distinct_part(lookup_ahead(gather.operands[operand]));
    };
    const auto& [position, sequence] = use.wish.rows;
    const int owner = sequence ? sequence->axis - gather.as<prim::Gather>()->axis + 1 : 0;
    const bool by_sequence =
        owner > 0 && owner < std::ssize(gather.operands) &&
        source().type(gather.operands[0]).shape[sequence->axis] == sequence->extent;
    const Tensor positions = index(use.guide);
    const Tensor owners = by_sequence ? index(owner) : fill(builder(), 0, DType::I64);
    const Tensor none =
        fill(builder(), 0, DType::I64, {by_sequence ? sequence->extent : 1, position.extent});
    return scatter(none, 0, {owners, positions}, fill(builder(), 1, DType::I64),
                   Combiner::Replace) > 0;
  }

  const PaddedBatches& batches_;
  const Outlines& outlines_;
  std::multimap<const Operation*, SparseUse> uses_;
  std::map<size_t, Packing> packings_;
};

}  // namespace

std::optional<Trace> unpad(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                           bool skips_padding, Remarks& remarks) {
  const auto& operations = trace.computation.operations;
  if (std::none_of(operations.begin(), operations.end(), [&](const auto& operation) {
        return operation->template is<prim::Attention>() && is_mine(*operation);
      })) {
    decline_to_unpad("no attention runs on a tuned kernel outside branches and loops",
                     skips_padding, remarks);
    return std::nullopt;
  }
  const PaddedBatches batches(trace, is_mine);
  if (batches.batches().empty()) {
    decline_to_unpad("no self-attention over several positions has its mask from the inputs alone",
                     skips_padding, remarks);
    return std::nullopt;
  }
  const auto outputs =
      skips_padding ? padded_outputs(trace, batches) : std::map<Value, PaddedOutput>();
  const RowDemand demand(trace, rules_for(trace, batches, outputs));
  Outlines outlines;
  std::string obstacle;
  for (size_t number = 0; number < batches.batches().size(); ++number) {
    Outline outline = outline_of(trace, batches, demand, number);
    std::copy_if(outputs.begin(), outputs.end(),
                 std::inserter(outline.outputs, outline.outputs.end()),
                 [&](const auto& entry) { return entry.second.wish.choice == number; });
    const Batch& batch = batches.batches()[number];
    const std::string subject =
        fmt::format("{} by {} rows", to_string(batch.sequences), to_string(batch.length));
    obstacle = obstacle_to(trace, batches, outline, number);
    if (!obstacle.empty()) {
      remarks.push_back({kTopic, subject, "all are computed, since " + obstacle});
      continue;
    }
    remarks.push_back({kTopic, subject,
                       fmt::format("only the live ones in {} and {}",
                                   counted(demand.count<prim::MatMul>(number), "product"),
                                   counted(demand.count<prim::Attention>(number), "attention"))});
    outlines[number] = std::move(outline);
  }
  if (skips_padding && std::all_of(outlines.begin(), outlines.end(), [](const auto& entry) {
        return entry.second.outputs.empty();
      })) {
    remarks.push_back(
        {kWarning, "",
         "--skip-padding changes nothing, since " +
             (obstacle.empty() ? "no row that a mask is known to pad is returned" : obstacle)});
  }
  return outlines.empty() ? std::nullopt
                          : std::optional(Packer(trace, demand, batches, outlines).pack());
}

void decline_to_unpad(const std::string& reason, bool skips_padding, Remarks& remarks) {
  remarks.push_back({kTopic, "all rows", "computed, since " + reason});
  if (skips_padding) {
    remarks.push_back({kWarning, "", "--skip-padding changes nothing, since " + reason});
  }
}

}  // namespace symtrace
