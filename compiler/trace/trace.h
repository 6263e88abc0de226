// A trace: a prologue that checks the inputs, a computation, and an epilogue that returns.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/symbolic/facts.h"
#include "compiler/trace/primitives.h"

namespace symtrace {

/// A tensor, defined once. Later values have greater numbers.
enum class Value : uint32_t {};

/// Where in the user's model an operation came from.
struct Origin {
  std::string name;    // of the graph's node
  std::string target;  // the operator
  std::string place;   // the module path and source line

  /// "linear in encoder.0 at model.py:12"
  std::string describe() const;
  /// "encoder.0", or empty if the file does not say.
  std::string module_path() const;
};

struct Operation;

struct Region {
  std::vector<Value> arguments;
  std::vector<std::shared_ptr<const Operation>> operations;
  std::vector<Value> results;
};

struct VaryingSize {
  Expr symbol;
  size_t result = 0;
  int axis = 0;
};

struct Operation {
  Primitive primitive;
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<Region> regions;
  std::shared_ptr<const Origin> origin;
  /// Who runs it: an executor, kFolded, or nobody yet.
  std::string executor;

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <class... P>
  bool is() const {
    return (std::holds_alternative<P>(primitive) || ...);
  }
  bool is_view() const;
  bool is_composite() const;
  /// Whether generated host code does it, and no executor.
  bool is_hosted() const;
  /// Whether it must run even if its results are unused.
  bool has_effects() const;
  /// The symbols that it gives a value, for what follows and for its regions.
  std::vector<Expr> result_symbols() const;
  std::vector<Expr> region_symbols() const;
  std::vector<Expr> defined_symbols() const;
  /// Of a branch or a loop: the sizes that only its regions can work out.
  std::vector<VaryingSize> varying_sizes(const std::vector<TensorType>& results) const;
  /// What is known to hold inside region `index`.
  Expr assumption(size_t index) const;
  /// The operands, and the outer values that the regions use.
  std::vector<Value> reads() const;
};

/// Marks the operations that prepare weights, at compile time.
inline constexpr std::string_view kFolded = "folding";

/// An input or an output.
struct Port {
  enum class Kind : uint8_t { None, Tensor, Int, Float, Bool, String };  // as symtrace_kind

  std::string name;
  Kind kind = Kind::None;
  Value tensor{};
  Expr scalar;  // an input's is a symbol, or the only value that it may have
  std::string text;
  /// The caller sees the tensor's last axis, of size 2, as one complex number.
  bool is_complex = false;

  bool is_scalar() const { return kind == Kind::Int || kind == Kind::Float || kind == Kind::Bool; }
};

std::string_view name_of(Port::Kind kind);

struct Requirement {
  Expr condition;
  /// Completes "expected ... (": "the exported range", "required by split in ...".
  std::string source;
};

/// What one variant needs beyond the program's requirements. If it fails, the next variant is
/// tried.
struct Preference {
  Expr condition;
  /// The executor that needs it, and what for.
  std::string owner;
  std::string source;
};

/// An input or a state that the program mutates, and what it holds once the call has succeeded.
struct Writeback {
  Value target;
  Value value;
};

/// A weight's elements, where the model's file is mapped.
struct WeightData {
  std::shared_ptr<const void> owner;
  const void* storage = nullptr;  // the same for weights that are views of one tensor
  const void* data = nullptr;
  std::vector<int64_t> strides;
  TensorType type;
  /// Whether a checkpoint would hold it, and the names of the weights that are tied to it.
  bool is_in_state_dict = false;
  std::vector<std::string> aliases;
  /// The type of the elements at `data`, if that is a narrower float than `type` has.
  std::optional<DType> stored;
  /// Not in ONNX, where nothing tells a parameter from a constant that has shaped the code.
  bool is_replaceable = true;
};

/// What every pass leaves as it is.
struct Metadata {
  std::map<std::string, WeightData> weights;
  std::string weights_path;              // the file that they come from
  std::vector<std::string> other_files;  // those that it points to
  /// The symbols' values at export. They choose among codes that are each right or checked.
  std::unordered_map<Expr, Expr> examples;
  /// JSON for the manifest: how Python arguments and results nest. Empty if they do not.
  std::string structure;
  /// The weights that some entry point of the library writes to, which are state in all of them.
  std::set<std::string> shared_state;
};

struct ValueInfo {
  std::string name;  // need not be unique
  TensorType type;
  std::shared_ptr<const Operation> producer;  // null for an input or a region's argument
};

struct Trace {
  // The prologue.
  std::vector<Port> inputs;
  std::vector<Requirement> requirements;
  std::vector<Preference> preferences;

  Region computation;

  // The epilogue.
  std::vector<Writeback> writebacks;
  std::vector<Port> outputs;

  std::deque<ValueInfo> values;
  std::shared_ptr<const Metadata> metadata;
  std::string stage;  // the pass that made it

  const ValueInfo& operator[](Value value) const { return values[static_cast<size_t>(value)]; }
  const TensorType& type(Value value) const { return (*this)[value].type; }
  const Operation* producer(Value value) const { return (*this)[value].producer.get(); }

  std::vector<TensorType> types(const std::vector<Value>& list) const;
  std::string_view dtype_name(const Port& port) const;
  /// The tensors that the epilogue uses.
  std::vector<Value> returned() const;
  /// The sizes or the scalar of a port.
  std::vector<Expr> expressions_of(const Port& port) const;
  /// The attributes and result sizes of an operation, those in its regions aside.
  std::vector<Expr> expressions_of(const Operation& operation) const;

  /// The value of `expr` at export, unless it depends on data.
  std::optional<Expr> example(Expr expr) const;
  /// A guess at the size of `expr`, for weighing costs.
  double estimate(Expr expr) const;
};

/// One function, as one or more traces with the same inputs and outputs. A call runs the first
/// whose preferences hold.
struct Program {
  /// Describes the inputs and outputs of all.
  Trace general;
  std::vector<Trace> variants;
  /// Of the entry point.
  std::string name;
};

/// Adds what is true of any input of that kind, such as that no size is negative.
void assume_input(const Trace& trace, const Port& input, Facts& facts);

/// What holds once the prologue has passed, with or without the preferences.
Facts prologue_facts(const Trace& trace, bool with_preferences = true);
/// Whether the inputs alone decide `expr`.
bool is_known_from_inputs(const Trace& trace, Expr expr);

/// Visits each operation in order, before those in its regions.
void for_each_operation(const Region& region, const std::function<void(const Operation&)>& visit);

/// The values that depend on no input and no state.
std::set<Value> constant_values(const Trace& trace);

bool has_claimed(const Trace& trace, std::string_view executor);
bool has_claimed(const Program& program, std::string_view executor);
bool has_claimed(const std::vector<Program>& programs, std::string_view executor);

/// The type of each buffer that the programs keep as state, by the key of its initial value.
std::map<std::string, TensorType> state_of(const std::vector<Program>& programs);

/// Drops the operations that have no effect on the results.
void remove_dead_operations(Trace& trace);

}  // namespace symtrace
