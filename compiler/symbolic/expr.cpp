// The representation of expressions: interning, order, and sums in canonical form.
#include "compiler/symbolic/expr.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_set>

namespace symtrace {

struct Expr::Node {
  ExprKind kind = ExprKind::Sum;
  std::string name;
  uint64_t real_bits = 0;
  std::vector<Expr> operands;
  size_t hash = 0;
  size_t length = 1;
  size_t depth = 0;
  // An atom's `terms` and a symbol's `symbols` refer to the node itself, so they come last.
  mutable std::vector<Term> terms;
  mutable std::vector<Expr> symbols;

  bool operator==(const Node& other) const {
    return kind == other.kind && name == other.name && real_bits == other.real_bits &&
           operands == other.operands && (kind != ExprKind::Sum || terms == other.terms);
  }
};

namespace {

struct NodeHash {
  size_t operator()(const Expr::Node& node) const { return node.hash; }
};

size_t mix(size_t seed, size_t value) {
  return (std::rotl(seed, 23) ^ value) * 0x9e3779b97f4a7c15ULL;
}

template <class T>
int three_way(const T& a, const T& b) {
  return static_cast<int>(b < a) - static_cast<int>(a < b);
}

/// Longer lists first, then by elements. On factors this is the graded lexicographic order, which
/// multiplication preserves, as polynomial division needs.
int compare_lists(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  int order = three_way(b.size(), a.size());
  for (size_t i = 0; order == 0 && i < a.size(); ++i) {
    order = Expr::compare(a[i], b[i]);
  }
  return order;
}

}  // namespace

Expr Expr::intern(Node node) {
  node.hash =
      mix(mix(std::hash<std::string>()(node.name), node.real_bits), static_cast<size_t>(node.kind));
  std::vector<Expr> parts = node.operands;
  for (const Term& term : node.terms) {
    node.hash = mix(node.hash, static_cast<size_t>(term.coefficient));
    parts.insert(parts.end(), term.factors.begin(), term.factors.end());
  }
  for (const Expr part : parts) {
    node.hash = mix(node.hash, part.hash());
    node.length += part.length();
    node.depth = std::max(node.depth, part.node_->depth + 1);
  }
  // What walks an expression is recursive, and visits a shared part each time that it occurs.
  constexpr size_t kDeepest = 2000;
  constexpr size_t kLongest = 250'000;
  if (node.depth > kDeepest) {
    throw ExpressionTooLarge("an expression is more than {} operations deep", kDeepest);
  }
  if (node.length > kLongest) {
    throw ExpressionTooLarge("an expression has more than {} parts", kLongest);
  }

  static std::mutex mutex;
  static auto& nodes = *new std::unordered_set<Node, NodeHash>;  // outlives static expressions
  const std::lock_guard lock(mutex);
  const auto [stored, is_new] = nodes.insert(std::move(node));
  const Expr expr(&*stored);
  if (!is_new) {
    return expr;
  }
  if (expr.kind() != ExprKind::Sum) {
    stored->terms = {{1, {expr}}};
  }
  std::vector<Expr>& symbols = stored->symbols;
  if (expr.is_symbol()) {
    symbols = {expr};
  }
  for (const Expr part : parts) {
    symbols.insert(symbols.end(), part.symbols().begin(), part.symbols().end());
  }
  std::sort(symbols.begin(), symbols.end(), ExprOrder());
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  return expr;
}

Expr Expr::from_integer(int64_t value) {
  static const Expr zero = intern({});
  static const Expr one = intern({.terms = {{1, {}}}});
  if (value == 0 || value == 1) {
    return value == 0 ? zero : one;
  }
  return intern({.terms = {{value, {}}}});
}

Expr Expr::symbol(std::string_view name) {
  return intern({.kind = ExprKind::Symbol, .name = std::string(name)});
}

Expr Expr::real_symbol(std::string_view name) {
  return intern({.kind = ExprKind::RealSymbol, .name = std::string(name)});
}

Expr Expr::real(double value) {
  return intern({.kind = ExprKind::RealConstant, .real_bits = std::bit_cast<uint64_t>(value)});
}

Expr Expr::atom(ExprKind kind, std::vector<Expr> operands) {
  return intern({.kind = kind, .operands = std::move(operands)});
}

Expr Expr::sum(std::vector<Term> terms) {
  constexpr size_t kMostTerms = 4096;
  constexpr size_t kMostFactors = 64;
  for (Term& term : terms) {
    if (term.factors.size() > kMostFactors) {
      throw ExpressionTooLarge("a product has more than {} factors", kMostFactors);
    }
    std::sort(term.factors.begin(), term.factors.end(), ExprOrder());
  }
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return compare_lists(a.factors, b.factors) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
    } else if (__builtin_add_overflow(merged.back().coefficient, term.coefficient,
                                      &merged.back().coefficient)) {
      throw ArithmeticError("a sum of sizes overflows 64 bits");
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > kMostTerms) {
    throw ExpressionTooLarge("an expression has more than {} terms", kMostTerms);
  }
  if (merged.size() == 1 && merged[0].coefficient == 1 && merged[0].factors.size() == 1) {
    return merged[0].factors[0];
  }
  return intern({.terms = std::move(merged)});
}

ExprKind Expr::kind() const {
  return node_->kind;
}

std::optional<int64_t> Expr::constant() const {
  if (terms().empty()) {
    return 0;
  }
  return terms()[0].factors.empty() ? std::optional(terms()[0].coefficient) : std::nullopt;
}

std::optional<double> Expr::number() const {
  if (kind() == ExprKind::RealConstant) {
    return std::bit_cast<double>(node_->real_bits);
  }
  return constant();
}

const std::string& Expr::name() const {
  return node_->name;
}

const std::vector<Expr>& Expr::operands() const {
  return node_->operands;
}

const std::vector<Term>& Expr::terms() const {
  return node_->terms;
}

const std::vector<Expr>& Expr::symbols() const {
  return node_->symbols;
}

bool Expr::mentions(Expr symbol) const {
  return std::find(symbols().begin(), symbols().end(), symbol) != symbols().end();
}

size_t Expr::length() const {
  return node_->length;
}

size_t Expr::hash() const {
  return node_->hash;
}

int Expr::compare(Expr a, Expr b) {
  if (a == b) {
    return 0;
  }
  if (a.kind() != b.kind()) {
    return three_way(a.kind(), b.kind());
  }
  if (a.is_symbol()) {
    return a.name().compare(b.name());
  }
  if (a.kind() == ExprKind::RealConstant) {
    return three_way(a.node_->real_bits, b.node_->real_bits);
  }
  if (a.kind() != ExprKind::Sum) {
    return compare_lists(a.operands(), b.operands());
  }
  int order = three_way(a.terms().size(), b.terms().size());
  for (size_t i = 0; order == 0 && i < a.terms().size(); ++i) {
    order = compare_lists(a.terms()[i].factors, b.terms()[i].factors);
    if (order == 0) {
      order = three_way(a.terms()[i].coefficient, b.terms()[i].coefficient);
    }
  }
  return order;
}

}  // namespace symtrace
