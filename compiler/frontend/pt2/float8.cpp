#include "compiler/frontend/pt2/float8.h"

#include "compiler/ops/formulas.h"

namespace symtrace {

std::optional<Float8> float8_from_code(int64_t code) {
  using enum Float8::Specials;
  static const std::map<int64_t, Float8> kFormats = {{29, {3, 7, NoInfinity}},
                                                     {30, {2, 15, Ieee}},
                                                     {31, {3, 8, NoMinusZero}},
                                                     {32, {2, 16, NoMinusZero}}};
  const auto found = kFormats.find(code);
  return found != kFormats.end() ? std::optional(found->second) : std::nullopt;
}

void round_arguments(std::string_view name, Invocation& call, const Float8& format) {
  static const std::vector<std::string> kMoving = split(
      "cat clone concat embedding empty empty_like flip gather index index_copy index_put "
      "index_select lift_fresh_copy new_empty new_ones new_zeros ones ones_like repeat "
      "repeat_interleave roll select_scatter slice_scatter stack zero zeros zeros_like",
      ' ');
  static const std::map<std::string_view, std::string_view> kConverted = {
      {"to", "self"},         {"_to_copy", "self"},        {"type_as", "self"},
      {"copy", "src"},        {"fill", "value"},           {"masked_fill", "value"},
      {"full", "fill_value"}, {"full_like", "fill_value"}, {"new_full", "fill_value"}};
  const std::string_view plain = is_in_place(name) ? name.substr(0, name.size() - 1) : name;
  if (const auto converted = kConverted.find(plain); converted != kConverted.end()) {
    call.for_each([&](const std::string& parameter, Argument& argument) {
      if (parameter == converted->second) {
        const Tensor rounded = format.rounded(as_tensor(call.builder(), argument, DType::F32));
        argument = rounded;
      }
    });
  } else if (!operators().gives_view(name) &&
             std::find(kMoving.begin(), kMoving.end(), plain) == kMoving.end()) {
    throw Unsupported("float8 can be stored, moved and converted, but not computed in");
  }
}

Tensor view_with_float8(Invocation& call, std::optional<Float8> from, std::optional<Float8> to) {
  const Tensor x = call.tensor();
  const Tensor bits =
      reinterpreted(from ? from->to_bits(x) : x, to ? DType::U8 : call.get<DType>("dtype"));
  return call.builder().emit(prim::DoubtfulCopy{1}, {to ? to->from_bits(bits) : bits, x});
}

WeightData decoded(WeightData weight, const Float8& format) {
  rt::BFloat16 table[256];
  for (int bits = 0; bits < std::ssize(table); ++bits) {
    table[bits] = rt::narrow<rt::BFloat16>(static_cast<float>(format.value_of(bits)));
  }
  int64_t span = weight.type.count() == 0 ? 0 : 1;
  for (int axis = 0; span > 0 && axis < weight.type.rank(); ++axis) {
    span += (*weight.type.shape[axis].constant() - 1) * weight.strides[axis];
  }
  const auto* bytes = static_cast<const uint8_t*>(weight.data);
  const auto numbers = std::make_shared<std::vector<rt::BFloat16>>(span);
  std::transform(bytes, bytes + span, numbers->begin(), [&](uint8_t bits) { return table[bits]; });
  weight.owner = numbers;
  weight.storage = weight.data = numbers->data();
  weight.type.dtype = DType::BF16;
  return weight;
}

}  // namespace symtrace
