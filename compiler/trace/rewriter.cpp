#include "compiler/trace/rewriter.h"

#include <algorithm>

namespace symtrace {
namespace {

class RuleRewriter : public Rewriter {
 public:
  RuleRewriter(const Trace& source, const RewriteRule& rule) : Rewriter(source), rule_(rule) {
    builder().share_repeats();
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    if (const std::optional<Tensor> result = rule_(builder(), operation, operands)) {
      return {*result};
    }
    return keep(operation, operands);
  }

  const RewriteRule& rule_;
};

}  // namespace

Rewriter::Rewriter(const Trace& source)
    : source_(source), builder_(source.metadata), mapped_(source.values.size()) {}

Trace Rewriter::run(std::string stage) {
  for (const Port& input : source_.inputs) {
    if (input.kind == Port::Kind::Tensor) {
      bind(input.tensor,
           builder_.add_input(input.name, source_.type(input.tensor), input.is_complex));
    } else {
      builder_.add_input(input);
    }
  }
  // A requirement may follow from a preference, and so must not be used to prove one.
  for (const Preference& preference : source_.preferences) {
    builder_.prefer(preference);
  }
  for (const Requirement& requirement : source_.requirements) {
    builder_.require(requirement.condition, requirement.source);
  }
  begin();
  rewrite_region(source_.computation);
  builder_.set_executor("");
  add_writebacks();
  for (Port output : source_.outputs) {
    if (output.kind == Port::Kind::Tensor) {
      output.tensor = lookup(output.tensor).value;
    }
    builder_.add_output(std::move(output));
  }
  return builder_.finish(std::move(stage));
}

void Rewriter::add_writebacks() {
  for (const Writeback& writeback : source_.writebacks) {
    builder_.add_writeback(lookup(writeback.target), lookup(writeback.value));
  }
}

Tensors Rewriter::lookup_all(const std::vector<Value>& old) {
  Tensors tensors;
  for (const Value value : old) {
    tensors.push_back(lookup(value));
  }
  return tensors;
}

Tensor Rewriter::lookup_ahead(Value old) {
  const auto is_missing = [&](Value value) { return lookup(value).builder == nullptr; };
  for (std::vector<Value> pending = {old}; is_missing(old);) {
    const Operation& operation = *source_.producer(pending.back());
    const auto missing =
        std::find_if(operation.operands.begin(), operation.operands.end(), is_missing);
    if (missing != operation.operands.end()) {
      pending.push_back(*missing);
      continue;
    }
    builder_.set_origin(operation.origin);
    const Tensors results = keep(operation, lookup_all(operation.operands));
    for (size_t index = 0; index < results.size(); ++index) {
      bind(operation.results[index], results[index]);
      builder_.rename(results[index], source_[operation.results[index]].name);
    }
    pending.pop_back();
  }
  return lookup(old);
}

void Rewriter::rewrite_region(const Region& region) {
  for (const auto& operation : region.operations) {
    if (operation->is<prim::Scalar>()) {
      continue;  // the builder records those that are still needed
    }
    builder_.set_origin(operation->origin);
    builder_.set_executor("");
    const Tensors operands = lookup_all(operation->operands);
    const auto first_new = static_cast<Value>(builder_.trace().values.size());
    const Tensors results = rewrite(*operation, operands);
    for (size_t index = 0; index < operation->results.size(); ++index) {
      bind(operation->results[index], results[index]);
      if (results[index].value >= first_new) {
        builder_.rename(results[index], source_[operation->results[index]].name);
      }
    }
  }
}

Tensors Rewriter::run_region(const Region& old, const Tensors& arguments) {
  for (size_t index = 0; index < old.arguments.size(); ++index) {
    bind(old.arguments[index], arguments[index]);
    builder_.rename(arguments[index], source_[old.arguments[index]].name);
  }
  rewrite_region(old);
  builder_.set_executor("");
  return lookup_all(old.results);
}

std::optional<Tensors> Rewriter::inline_if_decided(const Operation& operation) {
  const auto* branch = operation.as<prim::Branch>();
  const auto taken =
      branch != nullptr ? builder_.simplify(truth(branch->condition)).constant() : std::nullopt;
  if (!taken) {
    return std::nullopt;
  }
  const Tensors results = run_region(operation.regions[1 - *taken], {});
  for (const VaryingSize& size : operation.varying_sizes(source_.types(operation.results))) {
    const Expr value = results[size.result].size(size.axis);
    builder_.emit_all(prim::Item{size.symbol}, {builder_.emit(prim::Fill{value, DType::I64, {}})});
    builder_.require(equal(size.symbol, value));
  }
  return results;
}

Tensors Rewriter::keep(const Operation& operation, const Tensors& operands) {
  if (const std::optional<Tensors> inlined = inline_if_decided(operation)) {
    return *inlined;
  }
  std::vector<Region> regions;
  for (const Region& old : operation.regions) {
    regions.push_back(
        builder_.region(operation.primitive, regions.size(), source_.types(old.arguments),
                        [&](const Tensors& arguments) { return run_region(old, arguments); }));
  }
  return builder_.emit_all(operation.primitive, operands, std::move(regions),
                           source_.types(operation.results));
}

Trace rewrite(const Trace& source, std::string stage, const RewriteRule& rule) {
  return RuleRewriter(source, rule).run(std::move(stage));
}

}  // namespace symtrace
