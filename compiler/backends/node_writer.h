// Writes the nodes of a loop nest as scalar C++ statements, each in the outermost loop that it can
// be in. A back end adds its own loops, and its own forms of loads and reductions.
#pragma once

#include "compiler/loops/loop_nest.h"
#include "compiler/plan/host_code.h"

namespace symtrace {

/// A buffer or a size that a kernel gets from the host code.
struct Parameter {
  std::string type;
  std::string name;
  std::string value;
};

/// Writes the struct NAME_arguments, which starts with `head`.
void write_arguments(CodeWriter& out, const std::string& name, const std::vector<Parameter>& fields,
                     std::string_view head = "");

class NodeWriter {
 public:
  /// Without names, nests that do the same give the same text.
  NodeWriter(HostCode& host, const LoopNest& nest, bool with_names);
  virtual ~NodeWriter() = default;

  CodeWriter& out() { return out_; }
  /// Those that the text so far uses.
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// `special` is asked first for the name of each part.
  std::string scalar(Expr expr, const Namer& special = {});

  /// Writes what needs no counters but those of `loops`, which the caller has defined.
  void enter_outer(const std::vector<Loop>& loops);

 protected:
  /// The value of any node but a Product or a Reduce.
  virtual std::string value_of(size_t index);
  /// Of a Scalar node, given its expression.
  static std::string converted(const LoopNode& node, const std::string& expr);

  std::string buffer(Value value, bool is_output);
  /// A new name for something that holds the node's value.
  std::string variable_for(size_t index, std::string_view suffix = "");
  /// The node that an index's symbol stands for.
  std::optional<size_t> node_of(Expr symbol) const;
  bool is_bound(Expr counter) const;
  void enter(Expr counter);
  void leave() { bound_.pop_back(); }
  /// A plain loop, whose counter has `type`.
  void open_loop(const Loop& loop, std::string_view type);
  void close_loop();

  HostCode& host_;
  const LoopNest& nest_;
  CodeWriter out_;
  NamePool pool_;
  std::vector<std::string> variables_;  // of the nodes written so far
  std::vector<bool> skipped_;           // the nodes that entering a loop does not write

 private:
  std::optional<std::string> name_of(Expr expr);
  std::string parameter(const std::string& type, const std::string& wanted,
                        const std::string& value);
  void write_ready(std::optional<Expr> counter);

  bool with_names_;
  std::vector<Parameter> parameters_;
  std::vector<Expr> bound_;  // the counters in scope
};

}  // namespace symtrace
