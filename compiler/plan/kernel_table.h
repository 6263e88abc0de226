// A row of the kernel table says all that the compiler knows of one kernel. Each back end gives its
// rows, and one function chooses among them.
#pragma once

#include <set>
#include <span>

#include "compiler/loops/fusion.h"
#include "compiler/plan/encoding.h"
#include "compiler/target/target.h"
#include "compiler/trace/precision.h"
#include "runtime/common/extensions.h"

namespace symtrace {

class HostCode;
struct Step;

/// "No, because...", "yes", or "yes, given these checks".
struct Claim {
  std::optional<std::string> refusal;
  /// Conditions on the inputs' sizes, values and layout (trace/layout.h). They join the prologue
  /// only if this claim is the one that stands, and choose between variants there.
  std::vector<Expr> checks;

  static Claim yes(std::vector<Expr> checks = {}) { return {std::nullopt, std::move(checks)}; }
  static Claim no(std::string reason) { return {std::move(reason), {}}; }
};

/// All that the choice of a kernel depends on, besides the operation.
struct Tuning {
  Target target;
  Precision precision;
  /// Rows, by name, that win wherever they apply.
  std::vector<std::string> preferred;
};

enum class Pattern : uint8_t {
  Product,
  GroupedProduct,
  Convolution,
  Attention,
  StoreInPages,
  PagedAttention,
  Recurrence,
  StoreRows,
  PickedProduct,
  Resample,
  Scan,
  Sort,
  Search,
  Scatter,
  Bag,
  TruePositions,
  Fourier,
  Quantize,
  Dequantize,
  QuantizedProduct,
  QuantizedConvolution,
  RoundToBytes,
  FitToBytes,
  ByteConvolution,
  // No single operation has these. A back end makes such steps itself.
  Separable,  // a depthwise convolution with its neighbours
  Loops,      // fused operations that have a loop form
  Any,
};

std::string_view name_of(Pattern pattern);
std::optional<Pattern> pattern_of(const Operation& operation);

struct Cost {
  /// Those of the plain method, with a multiply-add as two.
  Expr operations;
  /// Of one core, at the example's sizes. Reading operands and writing results once is left out.
  double cycles = 0;
  /// Set if that is far from the machine's limit: the reason, for the summary.
  std::string slowness;
};

/// An operation in need of a kernel.
struct Problem {
  const Trace& trace;
  const Operation& operation;
  const Tuning& tuning;

  const TensorType& operand(size_t index) const { return trace.type(operation.operands[index]); }
  const TensorType& result(size_t index = 0) const { return trace.type(operation.results[index]); }
  double estimate(Expr size) const { return std::max(trace.estimate(size), 1.0); }
  double lanes() const { return tuning.target.lanes; }
  /// For a kernel that runs at `share` of the target's peak.
  Cost at_share(Expr operations, double share) const {
    return {operations, estimate(operations) / (share * tuning.target.peak())};
  }
};

using DTypes = EnumSet<DType>;
inline constexpr DTypes kComputedInF32 = {DType::F32, DType::F16, DType::BF16};
inline constexpr DTypes kFloatTypes = {DType::F64, DType::F32, DType::F16, DType::BF16};
inline constexpr DTypes kAllTypes = {DType::F64, DType::F32, DType::F16, DType::BF16, DType::I64,
                                     DType::I32, DType::I16, DType::I8,  DType::U8,   DType::B8};

/// What a row may choose for one step, beyond what the operation says.
enum class KernelOption : uint8_t {
  FewColumns,      // a thin product streams its left factor, and not its right
  ThinForm,        // a second kernel, for decoding, runs the calls that have few rows
  Strict,          // masked keys are read too, so that a NaN spreads from them
  IgnoresPadding,  // a row's bits do not depend on how far its sequence is padded
  Tf32,            // f32 factors may be rounded to TF32
};
using KernelOptions = std::set<KernelOption>;

std::string_view name_of(KernelOption option);
/// Those that are paired with `true`.
KernelOptions options_where(std::initializer_list<std::pair<KernelOption, bool>> choices);

/// What a row's kernel can be in a step of the pattern Separable.
enum class SeparablePart : uint8_t { None, Product, Depthwise };

struct KernelRow {
  std::string_view name;
  Pattern pattern{};
  /// Of the first operand.
  DTypes types;
  Features features;
  /// Of the second operand.
  Encoding encoding;
  /// What is legal beyond the above; null if anything is. What is profitable belongs in `cost`.
  Claim (*conditions)(const Problem&) = nullptr;
  Cost (*cost)(const Problem&) = nullptr;
  /// In bytes for each worker; null for none.
  Expr (*scratch)(const Problem&) = nullptr;
  /// How it reads its operands; null if all are dense and it has no epilogue.
  LibraryUse (*use)(const Problem&) = nullptr;
  /// Whether its result may take the memory of its first operand.
  bool may_overwrite = false;
  /// The function to link, and the header under runtime/kernels that declares it.
  std::string_view entry;
  std::string_view header;
  void (*write)(HostCode& host, const Step& step) = nullptr;
  /// Instructions beyond the target's. The row then only replaces another of the same arguments,
  /// on a CPU that turns out to have them.
  std::optional<rt::Extension> extension;
  /// What divides the cycles of `cost`, which rows that differ only in their instructions share.
  double speed = 1;
  /// Null if it has none. `write` reads them from the step, and chooses nothing.
  KernelOptions (*options)(const Problem&) = nullptr;
  /// If set, why it applies only once the user prefers it, or another such row of its pattern.
  std::string_view on_request;
  SeparablePart separable_part = SeparablePart::None;
  /// Whether it can round each part of its result for the next product. See Step::rounding.
  bool takes_rounding = false;
  /// Whether it applies a bias and a few such operations itself, in place of an epilogue.
  bool has_fixed_tail = false;
  /// Whether it runs as tasks of the workers, between which a call can stop.
  bool uses_workers = true;
};

using KernelRows = std::vector<KernelRow>;

struct Selection {
  struct Loser {
    const KernelRow* row;
    std::string reason;
  };

  /// Null if no row applies.
  const KernelRow* row = nullptr;
  std::vector<Expr> checks;
  Cost cost;
  /// The other rows of the pattern.
  std::vector<Loser> losers;
  /// Rows with an extension that beat `row`, the best first.
  std::vector<const KernelRow*> upgrades;

  Claim claim(const Operation& operation) const;
  /// "gemm.i8.vnni if avx512_vnni else gemm.i8.narrow"
  std::string name() const;
};

/// Says whether the weights are in an encoding, or can be put in it.
using Encodings = std::function<bool(const Encoding&)>;

/// Of the rows that match, and whose features the target has, takes the cheapest. By default the
/// weights stay as they are.
Selection select_kernel(std::span<const KernelRow> rows, const Problem& problem,
                        const Encodings& is_available = {});

/// Why the row's pattern, types and features do not fit, if they do not.
std::optional<std::string> mismatch(const KernelRow& row, const Problem& problem);

/// The row's `use`, with encoded weights read where they are stored.
LibraryUse use_of(const KernelRow& row, const Problem& problem);

}  // namespace symtrace
