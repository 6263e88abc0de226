// ONNX's element types, and the tensors that a file holds or points to.
#pragma once

#include "compiler/support/files.h"
#include "compiler/trace/trace.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace symtrace::from_onnx {

/// Integers of 2 and 4 bits, and unsigned ones of 16, are held in a wider type. Only the operators
/// of quantisation take them.
struct ElementType {
  DType dtype = DType::F32;
  /// Of such a type, else 0.
  int narrow_bits = 0;
  bool is_signed = true;

  /// The least and the greatest value of an integer type of up to 32 bits.
  std::pair<int64_t, int64_t> limits() const;
};

/// From the code in TensorProto.DataType. Throws Unsupported.
ElementType element_type(int64_t code);

class ConstantReader {
 public:
  /// `owner` keeps the protos alive.
  ConstantReader(std::filesystem::path model, std::shared_ptr<const void> owner)
      : model_(std::move(model)), owner_(std::move(owner)) {}

  /// These throw BadInput, or Unsupported for the type.
  WeightData read(const onnx::TensorProto& tensor);
  WeightData read(const onnx::SparseTensorProto& sparse);
  /// The files of external data that have been read.
  std::vector<std::string> files() const;

 private:
  struct Stored {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };
  Stored external_bytes(const onnx::TensorProto& tensor, int64_t wanted);

  std::filesystem::path model_;
  std::shared_ptr<const void> owner_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;
};

/// Of `bytes`, which are in row-major order.
WeightData dense_weight(DType dtype, const std::vector<int64_t>& sizes, std::string bytes);

/// An integer or a real constant, by its place in the row-major order of a weight from here.
Expr element_at(const WeightData& weight, int64_t index);

}  // namespace symtrace::from_onnx
