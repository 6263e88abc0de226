#include "compiler/weights/folded_rows.h"

#include <algorithm>
#include <cstring>

#include "compiler/backends/reference/reference_executor.h"
#include "runtime/common/quantized.h"
#include "runtime/common/strided.h"

namespace symtrace {
namespace {

namespace reference = rt::reference;

reference::Tensor without_data(const TensorType& type) {
  reference::Tensor tensor{nullptr, type.dtype, type.rank(), {}};
  std::ranges::transform(type.shape, tensor.shape,
                         [](Expr size) { return size.constant().value(); });
  return tensor;
}

reference::Tensor band_of(reference::Tensor whole, Band band, const void* data) {
  whole.data = data;
  whole.shape[0] = band.count;
  return whole;
}

int64_t row_elements(const reference::Tensor& tensor) {
  return rt::element_count(tensor.shape + 1, tensor.rank - 1);
}

void pack_or_refuse(const reference::Arguments& arguments) {
  if (reference::try_pack_quantized(arguments)) {
    return;
  }
  const int64_t bits = arguments.attributes[0];
  if (arguments.tensor_count == 2) {
    throw BadInput(
        "a weight is past 1e32, the most that {} bits can stand for; leave its layer in floats "
        "with --keep-float",
        bits);
  }
  throw BadInput(
      "a quantised weight, less its zero point, does not fit the {} bits that the library has "
      "for it; compile it from a new export",
      bits);
}

}  // namespace

FoldedValue::FoldedValue(const WeightData& weight)
    : tensor_(without_data(weight.type)), weight_(&weight) {}

FoldedValue::FoldedValue(const Trace& trace, const Operation& operation,
                         std::vector<FoldedValue*> operands)
    : tensor_(without_data(trace.type(operation.results[0]))), operands_(std::move(operands)) {
  const ReferenceCall call = reference_call(trace, operation).value();
  kernel_ = operation.is<prim::PackQuantized>() ? pack_or_refuse : call.kernel;
  for (const Expr attribute : call.attributes) {
    attributes_.push_back(attribute.constant().value());
  }
  real_ = call.real.number().value();
  form_ = form_of(operation);
}

FoldedValue::Form FoldedValue::form_of(const Operation& operation) const {
  if (operation.is<prim::Reshape>()) {
    return Form::Reshape;
  }
  if (tensor_.rank == 0 || bytes() == 0) {
    return Form::Whole;
  }
  if (kernel_ == reference::view) {
    return takes_rows_from_rows() ? Form::ViewOfRows : Form::View;
  }
  if (const auto* concat = operation.as<prim::Concat>()) {
    return concat->axis == 0 ? Form::Stack : Form::RowByRow;
  }
  if (operation.is<prim::PackQuantized>()) {
    const auto lines_up = [&](const FoldedValue* each) {
      return each->all_rows().count == 1 ||
             each->all_rows().count == operands_[0]->all_rows().count;
    };
    return std::ranges::all_of(operands_, lines_up) ? Form::Panels : Form::Whole;
  }
  const bool reduces_within_rows = kernel_ == reference::reduce && attributes_[1] == 0;
  return reduces_within_rows || operation.is<prim::Map, prim::Convert, prim::Fill>()
             ? Form::RowByRow
             : Form::Whole;
}

bool FoldedValue::takes_rows_from_rows() const {
  const int64_t width = row_elements(operands_[0]->tensor_);
  if (operands_[0]->tensor_.rank == 0 || attributes_[1] != width) {
    return false;
  }
  int64_t last = attributes_[0] % width;
  for (int axis = 1; axis < tensor_.rank; ++axis) {
    if (attributes_[1 + axis] < 0) {
      return false;
    }
    last += (tensor_.shape[axis] - 1) * attributes_[1 + axis];
  }
  return last < width;
}

int64_t FoldedValue::row_bytes() const {
  return row_elements(tensor_) * rt::size_of(tensor_.dtype);
}

bool FoldedValue::reads_bands_of(size_t operand) const {
  const bool is_for_all_panels = form_ == Form::Panels && operands_[operand]->all_rows().count == 1;
  return form_ != Form::Whole && form_ != Form::View && !is_for_all_panels;
}

Band FoldedValue::needed_of(size_t operand, Band band) const {
  const FoldedValue& source = *operands_[operand];
  if (!reads_bands_of(operand) || source.bytes() == 0) {
    return form_ == Form::RowByRow ? band : source.all_rows();
  }
  const int64_t end = band.first + band.count;
  switch (form_) {
    case Form::Reshape: {
      const int64_t first = band.first * row_bytes() / source.row_bytes();
      return {first, rt::ceil_div(end * row_bytes(), source.row_bytes()) - first};
    }
    case Form::ViewOfRows:
      return {band.first + attributes_[0] / attributes_[1], band.count};
    case Form::Panels: {
      const int64_t first = band.first * rt::Packing::kColumns;
      return {first, std::min(end * rt::Packing::kColumns, source.all_rows().count) - first};
    }
    default:
      return band;
  }
}

bool FoldedValue::is_alias() const {
  return form_ == Form::Reshape ||
         (form_ == Form::Weight && !weight_->stored && is_stored_densely());
}

Bytes FoldedValue::read(Band band) const {
  const int64_t start = band.first * row_bytes();
  if (held_ != nullptr) {
    return {held_, held_.get() + start};
  }
  if (form_ == Form::Reshape) {
    const Band around = needed_of(0, band);
    const Bytes rows = operands_[0]->read(around);
    return {rows, rows.get() + (start - around.first * operands_[0]->row_bytes())};
  }
  if (is_alias()) {
    return {weight_->owner, stored_rows(band)};
  }
  const std::shared_ptr<char[]> rows(new char[band.count * row_bytes()]);
  write(band, rows.get());
  return rows;
}

void FoldedValue::write(Band band, char* to) const {
  if (held_ != nullptr || form_ == Form::Reshape) {
    std::memcpy(to, read(band).get(), band.count * row_bytes());
  } else if (form_ == Form::Weight) {
    write_weight(band, to);
  } else if (form_ == Form::Stack) {
    write_stack(band, to);
  } else {
    run_kernel(band, to);
  }
}

const char* FoldedValue::stored_rows(Band band) const {
  const int64_t skipped = band.first == 0 ? 0 : band.first * weight_->strides[0];
  return static_cast<const char*>(weight_->data) +
         skipped * rt::size_of(weight_->stored.value_or(tensor_.dtype));
}

bool FoldedValue::is_stored_densely() const {
  return rt::is_dense({const_cast<void*>(weight_->data),
                       {kDLCPU, 0},
                       tensor_.rank,
                       rt::info(weight_->stored.value_or(tensor_.dtype)).dlpack,
                       const_cast<int64_t*>(tensor_.shape),
                       const_cast<int64_t*>(weight_->strides.data()),
                       0});
}

void FoldedValue::write_weight(Band band, char* to) const {
  reference::Tensor tensors[] = {band_of(tensor_, band, to),
                                 band_of(tensor_, band, stored_rows(band))};
  reference::Tensor& stored = tensors[1];
  stored.dtype = weight_->stored.value_or(tensor_.dtype);
  const auto copy_densely = [&](char* dense) {
    rt::copy_strided(dense, nullptr, stored.data, weight_->strides.data(), stored.shape,
                     stored.rank, rt::size_of(stored.dtype));
  };
  if (!weight_->stored) {
    return copy_densely(to);
  }
  std::vector<char> dense;
  if (!is_stored_densely()) {
    dense.resize(band.count * row_elements(stored) * rt::size_of(stored.dtype));
    copy_densely(dense.data());
    stored.data = dense.data();
  }
  reference::convert({tensors, std::ssize(tensors), nullptr, 0});
}

void FoldedValue::write_stack(Band band, char* to) const {
  int64_t start = 0;
  for (const FoldedValue* piece : operands_) {
    const int64_t first = std::max(band.first, start);
    const int64_t end = std::min(band.first + band.count, start + piece->all_rows().count);
    if (first < end) {
      piece->write({first - start, end - first}, to + (first - band.first) * row_bytes());
    }
    start += piece->all_rows().count;
  }
}

void FoldedValue::run_kernel(Band band, char* to) const {
  std::vector<reference::Tensor> tensors = {band_of(tensor_, band, to)};
  std::vector<Bytes> rows;
  for (size_t operand = 0; operand < operands_.size(); ++operand) {
    const Band needed = needed_of(operand, band);
    rows.push_back(operands_[operand]->read(needed));
    tensors.push_back(band_of(operands_[operand]->tensor_, needed, rows.back().get()));
  }
  std::vector<int64_t> attributes = attributes_;
  if (form_ == Form::ViewOfRows) {
    attributes[0] %= attributes[1];
  } else if (form_ == Form::View) {
    attributes[0] += band.first * attributes[1];
  }
  kernel_({tensors.data(), std::ssize(tensors), attributes.data(), real_});
}

}  // namespace symtrace
