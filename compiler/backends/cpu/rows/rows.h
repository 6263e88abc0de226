// The CPU's rows of the kernel table, a file for each family.
#pragma once

#include "compiler/plan/kernel_table.h"

namespace symtrace {

KernelRows product_rows();
KernelRows convolution_rows();
KernelRows attention_rows();
KernelRows page_rows();
KernelRows sequence_rows();
KernelRows resampling_rows();
KernelRows ordering_rows();
KernelRows scatter_rows();
KernelRows transform_rows();
KernelRows quantized_rows();
KernelRows byte_image_rows();

/// An instruction that multiplies narrow elements.
struct DotForm {
  std::string_view name;
  /// The enumerator of rt::Dot.
  std::string_view dot;
  std::vector<int> bits;
  Features features;
  std::optional<rt::Extension> extension;
  /// At best, as a multiple of the rate of f32.
  double speed = 1;
  /// Whether it adds pairs of products in 16 bits, which bytes of any value would overflow.
  bool has_short_sums = false;
};
const std::vector<DotForm>& dot_forms();

/// `row`, made into "FAMILY.i8.vnni" with the entry "FUNCTION<Dot::Vnni, 8>".
KernelRow with_form(KernelRow row, const DotForm& form, int bits, std::string_view family,
                    std::string_view function);
/// The same for bytes alone: "FAMILY.vnni" with the entry "FUNCTION<Dot::Vnni>".
KernelRow with_form(KernelRow row, const DotForm& form, std::string_view family,
                    std::string_view function);

}  // namespace symtrace
