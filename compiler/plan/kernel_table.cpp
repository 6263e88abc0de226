#include "compiler/plan/kernel_table.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// For each element of an encoded weight that a call must first make plain.
constexpr double kUnpackingCycles = 4;

Encodings as_stored(const Problem& problem) {
  const std::optional<StoredWeight> stored = stored_weight(problem.trace, problem.operation);
  const bool is_transformed = problem.operation.is<prim::Winograd>();
  return [=](const Encoding& encoding) {
    return encoding.is_plain() ? !is_transformed : stored && stored->encoding == encoding;
  };
}

bool is_preferred(const KernelRow& row, const Tuning& tuning) {
  return std::ranges::count(tuning.preferred, row.name) != 0;
}

Claim claim_of(const KernelRow& row, const Problem& problem, const Encodings& is_available,
               bool is_requested) {
  if (const std::optional<std::string> reason = mismatch(row, problem)) {
    return Claim::no(*reason);
  }
  if (!is_available(row.encoding)) {
    return Claim::no("the weights are not " + to_string(row.encoding));
  }
  const Claim claim = row.conditions != nullptr ? row.conditions(problem) : Claim::yes();
  return claim.refusal || row.on_request.empty() || is_requested
             ? claim
             : Claim::no(std::string(row.on_request));
}

}  // namespace

std::string_view name_of(Pattern pattern) {
  constexpr std::string_view kNames[] = {"product",
                                         "grouped_product",
                                         "convolution",
                                         "attention",
                                         "store_in_pages",
                                         "paged_attention",
                                         "recurrence",
                                         "store_rows",
                                         "picked_product",
                                         "resample",
                                         "scan",
                                         "sort",
                                         "search",
                                         "scatter",
                                         "bag",
                                         "true_positions",
                                         "fourier",
                                         "quantize",
                                         "dequantize",
                                         "quantized_product",
                                         "quantized_convolution",
                                         "round_to_bytes",
                                         "fit_to_bytes",
                                         "byte_convolution",
                                         "separable",
                                         "loops",
                                         "any"};
  return kNames[static_cast<int>(pattern)];
}

std::string_view name_of(KernelOption option) {
  constexpr std::string_view kNames[] = {"few columns", "a thin form for few rows", "strict maths",
                                         "sums that ignore padding", "TF32"};
  return kNames[static_cast<int>(option)];
}

KernelOptions options_where(std::initializer_list<std::pair<KernelOption, bool>> choices) {
  KernelOptions options;
  for (const auto& [option, is_chosen] : choices) {
    if (is_chosen) {
      options.insert(option);
    }
  }
  return options;
}

std::optional<Pattern> pattern_of(const Operation& operation) {
  const std::pair<bool, Pattern> patterns[] = {
      {operation.is<prim::MatMul>(), Pattern::Product},
      {operation.is<prim::GroupedMatMul>(), Pattern::GroupedProduct},
      {operation.is<prim::Convolution, prim::PlanarConvolution, prim::Winograd>(),
       Pattern::Convolution},
      {operation.is<prim::Attention, prim::RaggedAttention>(), Pattern::Attention},
      {operation.is<prim::StoreInPages>(), Pattern::StoreInPages},
      {operation.is<prim::PagedAttention>(), Pattern::PagedAttention},
      {operation.is<prim::Recurrence>(), Pattern::Recurrence},
      {operation.is<prim::StoreRows>(), Pattern::StoreRows},
      {operation.is<prim::PickedMatMul>(), Pattern::PickedProduct},
      {operation.is<prim::Quantize>(), Pattern::Quantize},
      {operation.is<prim::Dequantize>(), Pattern::Dequantize},
      {operation.is<prim::QuantizedMatMul>(), Pattern::QuantizedProduct},
      {operation.is<prim::QuantizedConvolution>(), Pattern::QuantizedConvolution},
      {operation.is<prim::RoundToBytes>(), Pattern::RoundToBytes},
      {operation.is<prim::FitToBytes>(), Pattern::FitToBytes},
      {operation.is<prim::ByteConvolution>(), Pattern::ByteConvolution},
      {operation.is<prim::Resample>(), Pattern::Resample},
      {operation.is<prim::Scan>(), Pattern::Scan},
      {operation.is<prim::Sort, prim::ArgSort>(), Pattern::Sort},
      {operation.is<prim::Search>(), Pattern::Search},
      {operation.is<prim::Scatter>(), Pattern::Scatter},
      {operation.is<prim::Bag>(), Pattern::Bag},
      {operation.is<prim::TruePositions>(), Pattern::TruePositions},
      {operation.is<prim::Fourier, prim::Spectrum>(), Pattern::Fourier}};
  for (const auto& [matches, pattern] : patterns) {
    if (matches) {
      return pattern;
    }
  }
  return std::nullopt;
}

std::optional<std::string> mismatch(const KernelRow& row, const Problem& problem) {
  if (row.pattern < Pattern::Separable && pattern_of(problem.operation) != row.pattern) {
    return fmt::format("it is for a {}", name_of(row.pattern));
  }
  if (!problem.tuning.target.features.includes(row.features)) {
    return "it needs " + to_string(row.features);
  }
  if (!problem.operation.operands.empty() && !row.types.contains(problem.operand(0).dtype)) {
    return fmt::format("it does not take {}", name_of(problem.operand(0).dtype));
  }
  return std::nullopt;
}

Selection select_kernel(std::span<const KernelRow> rows, const Problem& problem,
                        const Encodings& is_available) {
  const std::optional<Pattern> pattern = pattern_of(problem.operation);
  if (!pattern) {
    return {};
  }
  const Encodings encodings = is_available ? is_available : as_stored(problem);
  const auto rank = [&](const Selection& candidate) {
    return std::pair(!is_preferred(*candidate.row, problem.tuning), candidate.cost.cycles);
  };
  const bool is_requested = std::ranges::any_of(rows, [&](const KernelRow& row) {
    return row.pattern == *pattern && !row.on_request.empty() && is_preferred(row, problem.tuning);
  });
  std::vector<Selection> candidates;
  std::vector<Selection::Loser> losers;
  for (const KernelRow& row : rows) {
    if (row.pattern != *pattern) {
      continue;
    }
    Claim claim = claim_of(row, problem, encodings, is_requested);
    if (claim.refusal) {
      losers.push_back({&row, std::move(*claim.refusal)});
    } else {
      Cost cost = row.cost(problem);
      cost.cycles /= row.speed;
      if (row.encoding.is_plain() && stored_weight(problem.trace, problem.operation)) {
        cost.cycles += kUnpackingCycles * problem.estimate(problem.operand(1).count());
      }
      candidates.push_back({&row, std::move(claim.checks), cost});
    }
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](const Selection& a, const Selection& b) { return rank(a) < rank(b); });
  std::vector<const KernelRow*> upgrades;
  while (upgrades.size() < candidates.size() && candidates[upgrades.size()].row->extension) {
    upgrades.push_back(candidates[upgrades.size()].row);
  }
  Selection best = upgrades.size() == candidates.size() ? Selection() : candidates[upgrades.size()];
  best.upgrades = upgrades;
  for (size_t index = upgrades.size() + 1; index < candidates.size(); ++index) {
    best.losers.push_back(
        {candidates[index].row, fmt::format("it would take {:.2f} times as long",
                                            candidates[index].cost.cycles / best.cost.cycles)});
  }
  best.losers = joined(std::move(best.losers), losers);
  return best;
}

Claim Selection::claim(const Operation& operation) const {
  if (row != nullptr) {
    return Claim::yes(checks);
  }
  std::vector<std::string> reasons;
  for (const Loser& loser : losers) {
    if (std::count(reasons.begin(), reasons.end(), loser.reason) == 0) {
      reasons.push_back(loser.reason);
    }
  }
  return Claim::no(reasons.empty()
                       ? fmt::format("it has no kernel for {}", name_of(operation.primitive))
                       : join(reasons, ", or "));
}

std::string Selection::name() const {
  return join(upgrades, "",
              [](const KernelRow* each) {
                return fmt::format("{} if {} else ", each->name, rt::info(*each->extension).name);
              }) +
         std::string(row->name);
}

LibraryUse use_of(const KernelRow& row, const Problem& problem) {
  LibraryUse use;
  if (row.use != nullptr) {
    use = row.use(problem);
  } else {
    for (const Value operand : problem.operation.operands) {
      use.operands.push_back({operand, true});
    }
  }
  if (!row.encoding.is_plain()) {
    use.operands[1] = {stored_weight(problem.trace, problem.operation)->buffer, true};
  }
  return use;
}

}  // namespace symtrace
