// The operations of the trace language. Nothing in them broadcasts or promotes implicitly.
//
// Each lists its attributes once, for the printer, the parser and the passes to visit.
#pragma once

#include <string>
#include <tuple>
#include <variant>

#include "compiler/trace/types.h"

namespace symtrace {

#define SYMTRACE_PRIMITIVE(Type, text, ...)                 \
  static constexpr std::string_view kName = text;           \
  static constexpr std::string_view kFields = #__VA_ARGS__; \
  auto fields() {                                           \
    return std::tie(__VA_ARGS__);                           \
  }                                                         \
  bool operator==(const Type&) const = default

namespace prim {

// Scalars and checks.

/// Computes a size or another scalar. Whatever uses that expression later uses this result.
struct Scalar {
  Expr value;
  SYMTRACE_PRIMITIVE(Scalar, "scalar", value);
};

/// Defines `symbol` as the one element of an i64 or f64 tensor.
struct Item {
  Expr symbol;
  SYMTRACE_PRIMITIVE(Item, "item", symbol);
};

/// Defines `symbol` as 64 random bits, new each time that it runs.
struct Seed {
  Expr symbol;
  SYMTRACE_PRIMITIVE(Seed, "seed", symbol);
};

/// A requirement that the prologue cannot check, since it depends on data or on a branch.
struct Check {
  Expr condition;
  std::string source;
  SYMTRACE_PRIMITIVE(Check, "check", condition, source);
};

/// Refuses the call unless every element of an integer or bool tensor lies in [low, high].
struct Expect {
  Expr low;
  Expr high;
  std::string subject;  // what an element is; of a bool tensor, what it means to be false
  SYMTRACE_PRIMITIVE(Expect, "expect", low, high, subject);
};

// Sources.

struct Weight {
  std::string key;
  DType dtype{};
  Shape shape;
  SYMTRACE_PRIMITIVE(Weight, "weight", key, dtype, shape);
};

/// A buffer of the context, as it was when the call began. The operand is its initial value.
struct State {
  SYMTRACE_PRIMITIVE(State, "state");
};

struct Fill {
  Expr value;
  DType dtype{};
  Shape shape;
  SYMTRACE_PRIMITIVE(Fill, "fill", value, dtype, shape);
};

/// 0, 1, ... as i64.
struct Iota {
  Expr extent;
  SYMTRACE_PRIMITIVE(Iota, "iota", extent);
};

// Pointwise.

struct Map {
  Function function{};
  SYMTRACE_PRIMITIVE(Map, "map", function);
};

/// Between numeric types. Bools go through `where` and `not_equal`.
struct Convert {
  DType dtype{};
  SYMTRACE_PRIMITIVE(Convert, "convert", dtype);
};

// Views.

struct Reshape {
  Shape shape;
  SYMTRACE_PRIMITIVE(Reshape, "reshape", shape);
};

/// Axis i of the result is axis order[i] of the operand.
struct Permute {
  Axes order;
  SYMTRACE_PRIMITIVE(Permute, "permute", order);
};

/// Keeps the rank, and stretches the axes whose size is the constant 1.
struct Broadcast {
  Shape shape;
  SYMTRACE_PRIMITIVE(Broadcast, "broadcast", shape);
};

struct Slice {
  int axis = 0;
  Expr start;
  Expr length;
  Expr step;
  SYMTRACE_PRIMITIVE(Slice, "slice", axis, start, length, step);
};

/// Sees [panels, rows, width] as the matrix [rows, columns] that was cut into those panels.
struct Unpack {
  Expr columns;
  SYMTRACE_PRIMITIVE(Unpack, "unpack", columns);
};

// Movement.

struct Concat {
  int axis = 0;
  SYMTRACE_PRIMITIVE(Concat, "concat", axis);
};

/// The first operand, with a slice of it replaced by the second.
struct Update {
  int axis = 0;
  Expr start;
  Expr step;
  SYMTRACE_PRIMITIVE(Update, "update", axis, start, step);
};

/// (source, indices...). The i64 indices share a shape, which replaces as many axes of the source
/// as there are of them, from `axis` on. A negative index counts from the end. One out of range is
/// clamped, so that it is safe; an Expect refuses it.
struct Gather {
  int axis = 0;
  SYMTRACE_PRIMITIVE(Gather, "gather", axis);
};

/// (base, values, indices...). Combines `values` into what Gather would read, in row-major order.
struct Scatter {
  int axis = 0;
  Combiner how{};
  SYMTRACE_PRIMITIVE(Scatter, "scatter", axis, how);
};

/// The positions of the first `count` true elements of a vector.
struct TruePositions {
  Expr count;
  SYMTRACE_PRIMITIVE(TruePositions, "true_positions", count);
};

// Reductions.

/// The reduced axes stay, with size 1.
struct Reduce {
  Combiner how{};
  Axes axes;
  SYMTRACE_PRIMITIVE(Reduce, "reduce", how, axes);
};

/// A Reduce whose axes, counted from the front, are known only at run time.
struct ReduceAlong {
  Combiner how{};
  Shape axes;
  bool keeps_axes = false;
  SYMTRACE_PRIMITIVE(ReduceAlong, "reduce_along", how, axes, keeps_axes);
};

struct Scan {
  Combiner how{};
  int axis = 0;
  SYMTRACE_PRIMITIVE(Scan, "scan", how, axis);
};

/// The first `count` places of the stable order of the last axis. NaN is the greatest value.
struct ArgSort {
  bool descending = false;
  Expr count;
  SYMTRACE_PRIMITIVE(ArgSort, "argsort", descending, count);
};

/// The discrete Fourier transform of [..., n, 2] with the powers [n, 2] of an n-th root of unity.
/// The last axis holds the real and the imaginary part.
struct Fourier {
  SYMTRACE_PRIMITIVE(Fourier, "fourier");
};

/// [batch..., rows, depth] times [batch..., depth, columns]. The result has the compute type.
struct MatMul {
  SYMTRACE_PRIMITIVE(MatMul, "matmul");
};

/// A Convolution whose filters have been cut into pieces and transformed for Winograd's method, to
/// [pieces * channels, points * padded filters], as runtime/common/winograd.h says. It has as many
/// groups as the image has such channels. Only an executor that makes one can run it.
struct Winograd {
  int tile = 0;
  Shape padding_before;
  Shape padding_after;
  Expr filters;
  /// All empty for 3 by 3, with no stride or dilation.
  Shape kernel;
  Shape strides;
  Shape dilations;
  SYMTRACE_PRIMITIVE(Winograd, "winograd", tile, padding_before, padding_after, filters, kernel,
                     strides, dilations);
};

/// A Convolution of [batch, channels, spatial...], whose result has its filters second too. Only an
/// executor that makes one can run it.
struct PlanarConvolution {
  Shape strides;
  Shape padding_before;
  Shape padding_after;
  Shape dilations;
  Expr groups;
  SYMTRACE_PRIMITIVE(PlanarConvolution, "planar_convolution", strides, padding_before,
                     padding_after, dilations, groups);
};

// Quantised products. Their bytes are described in runtime/common/quantized.h.

/// Rounds each `group` elements along the rows of a float matrix to int8, with a scale of their
/// own, perhaps after rotating them. A matrix of i8 keeps its values. The result is u8: each row's
/// runs.
struct Quantize {
  int group = 0;
  bool rotates = false;
  int weight_bits = 0;
  SYMTRACE_PRIMITIVE(Quantize, "quantize", group, rotates, weight_bits);
};

/// Packs weights of [columns, depth] in 4, 5, 6, 8 or 16 bits, as u8[panels, bytes]. One operand is
/// of floats, which it rounds. Otherwise they are (integers, zero points[, scales]), where the last
/// two are f32, or the scales bf16, with an element for each of some equal blocks. It then keeps
/// the differences, which must fit. Only the next three primitives read its result.
struct PackQuantized {
  int bits = 0;
  int group = 0;
  bool rotates = false;
  SYMTRACE_PRIMITIVE(PackQuantized, "pack_quantized", bits, group, rotates);
};

/// (packed weights, i64 indices). Those columns, each as a row of f32. Indices are as in a Gather.
struct Dequantize {
  SYMTRACE_PRIMITIVE(Dequantize, "dequantize");
};

/// ([rows, depth] of floats or as Quantize gives them, packed weights[, ends as in a
/// GroupedMatMul]). The result is f32, or i32 for integer weights without scales.
struct QuantizedMatMul {
  SYMTRACE_PRIMITIVE(QuantizedMatMul, "quantized_matmul");
};

// A cache of keys and values, u8[pages, bytes], as runtime/common/pages.h describes it. `bits` must
// be 32, 16 or 8. Indices out of range are clamped, so that they are safe; an Expect refuses them.

/// (cache, f32 keys [rows, heads, width], f32 values [rows, heads, width], i64 slots [rows]). The
/// cache, with each row at its slot, which counts positions through all the pages. No two rows
/// may have one slot. A cache that is an input changes where it lies, even in a call that fails.
struct StoreInPages {
  Expr bits;
  SYMTRACE_PRIMITIVE(StoreInPages, "store_in_pages", bits);
};

/// (f32 queries [rows, heads, width], cache, i64 pages [sequences, pages of each], sequences,
/// firsts, lasts[, f32 sinks [heads]]), where the three are i64[rows]. A row attends to the
/// positions of its sequence from its first to its last, and gives f32[rows, heads, value_width].
/// A positive `cap` makes a score cap * tanh(score / cap). A sink is one more score, of no value.
struct PagedAttention {
  Expr bits;
  Expr key_heads;
  Expr value_width;
  Expr scale;
  Expr cap;
  SYMTRACE_PRIMITIVE(PagedAttention, "paged_attention", bits, key_heads, value_width, scale, cap);
};

// In these, sequence s has the rows from starts[s] up to starts[s + 1], and all floats are f32.

/// (states [slots, heads, depth, width], i64 sources [sequences], i64 starts, queries and keys
/// [rows, groups, depth], values [rows, heads, width], decays[, rates or strengths]). A sequence
/// begins with the state in its source slot, or with zeros if that is negative. Each row multiplies
/// the state by exp(decay), adds key times value, and gives query times state. The result is
/// [rows + sequences * depth, heads * width]: the rows, and then the elements of the last states.
struct Recurrence {
  /// Then a decay is decays [rows, heads, width] times rates [heads, depth, width], as in Mamba.
  /// Otherwise they are [rows, heads].
  bool has_rates = false;
  /// The delta rule: a value first loses key times state, and is multiplied by its strength [rows,
  /// heads].
  bool corrects = false;
  SYMTRACE_PRIMITIVE(Recurrence, "recurrence", has_rates, corrects);
};

/// (table [slots, ...], rows [count, ...], i64 targets [count]). The table, with each row at its
/// slot. It changes where it lies, as a cache does in StoreInPages.
struct StoreRows {
  SYMTRACE_PRIMITIVE(StoreRows, "store_rows");
};

/// ([rows, depth], pool [size], i64 starts, i64 picks [sequences, 3]). Each sequence is multiplied
/// by its own matrix of the pool, as runtime/common/picks.h says, which counts as padded with
/// zeros.
struct PickedMatMul {
  Expr columns;
  SYMTRACE_PRIMITIVE(PickedMatMul, "picked_matmul", columns);
};

// Composites. They stay whole if an executor claims them, and are decomposed if none does.

/// [batch, spatial..., channels] with [kernel..., channels / groups, filters]. The result is
/// channels-last too, and has the compute type.
struct Convolution {
  Shape strides;
  Shape padding_before;
  Shape padding_after;
  Shape dilations;
  Expr groups;
  SYMTRACE_PRIMITIVE(Convolution, "convolution", strides, padding_before, padding_after, dilations,
                     groups);
};

/// A Convolution of one group, as the QuantizedMatMul of its patches. The image is bf16, or has
/// each pixel's channels as Quantize gives them.
struct QuantizedConvolution {
  Shape kernel;
  Shape strides;
  Shape padding_before;
  Shape padding_after;
  Shape dilations;
  SYMTRACE_PRIMITIVE(QuantizedConvolution, "quantized_convolution", kernel, strides, padding_before,
                     padding_after, dilations);
};

// Images of u8. runtime/common/byte_images.h describes their tables, and what a loss counts.

/// (f32 [batch, ..., channels], table). Gives the bytes, and each image's loss as i64[batch]. An
/// image of under four channels gains channels of zeros.
struct RoundToBytes {
  /// Whether an image that uses only a small part of the range counts as lost.
  bool notes_faint = false;
  SYMTRACE_PRIMITIVE(RoundToBytes, "round_to_bytes", notes_faint);
};

/// (f32 [batch, ..., channels], f32 factors [channels]). Rounds their products to bytes that span
/// each image's own range. It also gives f32[batch, 2]: each image's step and its byte for zero.
struct FitToBytes {
  SYMTRACE_PRIMITIVE(FitToBytes, "fit_to_bytes");
};

/// (image of u8, filters of i8 as `pack_filters` lays them out, f32 [batch, channels] with the
/// bytes that fill the padding). Gives the sums of a Convolution as i32. With a table, and perhaps
/// an image of u8 to add, it rounds them instead, and has the results of a RoundToBytes.
struct ByteConvolution {
  Shape kernel;
  Shape strides;
  Shape padding_before;
  Shape padding_after;
  Shape dilations;
  Expr groups;
  Expr filters;
  /// Take the words of a run two by two. Whether the four weights in their low halves, or high
  /// halves, then add up to at most 128 either way, whichever of them are left out.
  bool has_small_sums = false;
  SYMTRACE_PRIMITIVE(ByteConvolution, "byte_convolution", kernel, strides, padding_before,
                     padding_after, dilations, groups, filters, has_small_sums);

  Convolution geometry() const {
    return {strides, padding_before, padding_after, dilations, groups};
  }
};

/// ([rows, depth], [depth, groups * columns], i64[groups]). The rows from one end up to the next
/// are multiplied by that group's columns; those after the last give zeros.
struct GroupedMatMul {
  SYMTRACE_PRIMITIVE(GroupedMatMul, "grouped_matmul");
};

/// (query, key, value[, mask]), each [batch, heads, length, width]; keys and values may have fewer
/// heads. The result is [batch, queries, heads, width].
struct Attention {
  Expr scale;
  bool causal = false;
  /// Whether a query whose scores are all minus infinity gives NaN, as a softmax does, or zeros.
  bool plain_softmax = false;
  SYMTRACE_PRIMITIVE(Attention, "attention", scale, causal, plain_softmax);
};

/// (query, key, value, mask, starts i64[batch + 1], firsts i64[batch]). An Attention of which only
/// a stretch of each sequence exists. The first three and the result have a batch of 1, whose rows
/// from one start up to the next are a sequence's positions from its first on. The mask is whole.
struct RaggedAttention {
  Expr scale;
  bool causal = false;
  bool plain_softmax = false;
  SYMTRACE_PRIMITIVE(RaggedAttention, "ragged_attention", scale, causal, plain_softmax);

  Attention whole() const { return {scale, causal, plain_softmax}; }
};

/// (x, positions..., weights...), with one i64 [count, taps] of positions for each of some
/// neighbouring axes from `axis` on. Along each, an element of the result combines the elements of
/// x at its positions; one outside the axis is left out. A Sum has weights of the same shapes, and
/// of x's type. Max has none, nor has Replace, whose one tap is clamped as in a Gather.
struct Resample {
  int axis = 0;
  Combiner how{};
  SYMTRACE_PRIMITIVE(Resample, "resample", axis, how);
};

/// The elements at `count` places from `first` on in the order that ArgSort gives, and their
/// positions.
struct Sort {
  bool descending = false;
  Expr first;
  Expr count;
  SYMTRACE_PRIMITIVE(Sort, "sort", descending, first, count);
};

/// ([..., n] or [n], [..., m]). For each element of the second, how many of the first come before
/// it, or with `counts_equal` also tie with it, as a binary search finds.
struct Search {
  bool counts_equal = false;
  SYMTRACE_PRIMITIVE(Search, "search", counts_equal);
};

/// ([entries, width], i64[n], i64[bags + 1][, weights [n]]). Bag b combines the rows that the
/// indices from bound b up to bound b + 1 name, and is 0 if there are none. The bounds must not
/// decrease, and are clamped. The result has the compute type.
struct Bag {
  Combiner how{};
  SYMTRACE_PRIMITIVE(Bag, "bag", how);
};

/// (signal, sign [], weights [length][, starts]). A Fourier transform along `axis`, with that sign
/// in the exponent. A real signal has no last axis of 2, and its spectrum has only the first
/// length / 2 + 1 elements. The weights multiply a real result, or else the signal. With `starts`,
/// the last axis is cut into frames at those places, clamped, and an axis of frames follows the
/// spectrum's.
struct Spectrum {
  int axis = 0;
  bool from_real = false;
  bool to_real = false;
  SYMTRACE_PRIMITIVE(Spectrum, "spectrum", axis, from_real, to_real);
};

struct Softmax {
  int axis = 0;
  SYMTRACE_PRIMITIVE(Softmax, "softmax", axis);
};

/// (x - mean) / sqrt(variance + epsilon) over `axes`.
struct Normalize {
  Axes axes;
  Expr epsilon;
  SYMTRACE_PRIMITIVE(Normalize, "normalize", axes, epsilon);
};

// Control flow. A region may use any value defined before its operation.
//
// A size of a result that only a region can work out gets a symbol in `sizes`. `places` says which
// size each stands for, counting through the axes of all the results. In a loop it changes from
// trip to trip, and the regions see its current value.

/// Gives the results of the first region if `condition` holds, else those of the second.
struct Branch {
  Expr condition;
  Axes places;
  Shape sizes;
  SYMTRACE_PRIMITIVE(Branch, "branch", condition, places, sizes);
};

/// Runs its region for `counter` from 0 up to `trips`. The operands are carried from one trip to
/// the next; the region's further results are stacked along a new first axis.
struct For {
  Expr counter;
  Expr trips;
  Axes places;
  Shape sizes;
  SYMTRACE_PRIMITIVE(For, "for", counter, trips, places, sizes);
};

/// Carries its operands through the second region for as long as the first gives true.
struct While {
  Axes places;
  Shape sizes;
  SYMTRACE_PRIMITIVE(While, "while", places, sizes);
};

// These come from front ends, and the first passes remove them.

/// A tensor that shares no memory with its operand.
struct Copy {
  SYMTRACE_PRIMITIVE(Copy, "copy");
};

/// A copy of the first operand. Where `shares` holds, eager would give a view of the second, so a
/// write that could tell the two apart is refused there.
struct DoubtfulCopy {
  Expr shares;
  SYMTRACE_PRIMITIVE(DoubtfulCopy, "doubtful_copy", shares);
};

/// Overwrites the first operand, and so all that it is a view of, with the second.
struct Write {
  SYMTRACE_PRIMITIVE(Write, "write");
};

/// A Gather whose result shares memory with its source, as `unfold` and `diagonal` do.
struct GatherView {
  int axis = 0;
  SYMTRACE_PRIMITIVE(GatherView, "gather_view", axis);
};

/// Hides an axis from the operations that follow, which then apply to each of its elements.
struct EnterBatch {
  int axis = 0;
  int level = 0;
  SYMTRACE_PRIMITIVE(EnterBatch, "enter_batch", axis, level);
};

struct LeaveBatch {
  int axis = 0;
  int level = 0;
  Expr extent;
  SYMTRACE_PRIMITIVE(LeaveBatch, "leave_batch", axis, level, extent);
};

/// A PyTorch operator that stays whole. Its result types are as declared, and define `sizes`.
struct External {
  std::string target;
  /// JSON, described in runtime/common/aten.h. It takes the operands and `scalars` in order.
  /// Empty if the arguments cannot be written so.
  std::string arguments;
  Shape scalars;
  Shape sizes;
  /// Why it has no native form, if there is more to say than that it has no rule.
  std::string reason;
  bool has_effects = false;
  /// Whether, in PyTorch, a result may share memory with an operand. Here none does.
  bool may_alias = false;
  SYMTRACE_PRIMITIVE(External, "external", target, arguments, scalars, sizes, reason, has_effects,
                     may_alias);
};

}  // namespace prim

#undef SYMTRACE_PRIMITIVE

using Primitive =
    std::variant<prim::Scalar, prim::Item, prim::Seed, prim::Check, prim::Expect, prim::Weight,
                 prim::State, prim::Fill, prim::Iota, prim::Map, prim::Convert, prim::Reshape,
                 prim::Permute, prim::Broadcast, prim::Slice, prim::Unpack, prim::Concat,
                 prim::Update, prim::Gather, prim::Scatter, prim::TruePositions, prim::Reduce,
                 prim::ReduceAlong, prim::Scan, prim::ArgSort, prim::Fourier, prim::MatMul,
                 prim::GroupedMatMul, prim::Winograd, prim::Convolution, prim::Attention,
                 prim::Softmax, prim::Normalize, prim::Branch, prim::For, prim::While, prim::Copy,
                 prim::DoubtfulCopy, prim::Write, prim::GatherView, prim::EnterBatch,
                 prim::LeaveBatch, prim::External,
                 // From version 2 of the text form on.
                 prim::PlanarConvolution, prim::Resample, prim::Sort, prim::Search, prim::Bag,
                 prim::Spectrum, prim::Quantize, prim::PackQuantized, prim::Dequantize,
                 prim::QuantizedMatMul, prim::QuantizedConvolution, prim::RaggedAttention,
                 // From version 3 on.
                 prim::StoreInPages, prim::PagedAttention,
                 // From version 4 on.
                 prim::RoundToBytes, prim::FitToBytes, prim::ByteConvolution,
                 // From version 5 on.
                 prim::Recurrence, prim::StoreRows, prim::PickedMatMul>;

/// An attribute of a primitive, to read or to set.
using Field =
    std::variant<int*, bool*, Expr*, Shape*, Axes*, std::string*, DType*, Function*, Combiner*>;

struct NamedField {
  std::string_view name;
  Field field;
};

std::vector<NamedField> fields_of(Primitive& primitive);
/// Whether the text form does without the attribute, since it is optional and has its default.
bool is_left_out(const Primitive& primitive, const NamedField& named);
std::string_view name_of(const Primitive& primitive);
/// The primitive called `name`, with default attributes.
std::optional<Primitive> find_primitive(std::string_view name);
/// Every expression among the attributes.
std::vector<Expr*> expressions_in(Primitive& primitive);

std::string_view name_of(Combiner how);

}  // namespace symtrace
