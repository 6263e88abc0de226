#include "compiler/calibration/families.h"

#include <algorithm>
#include <numeric>

namespace symtrace::calibration {
namespace {

Family::Source source_of(const LayerToFit& layer) {
  const std::vector<Value>& operands = layer.product->operands;
  return {operands[0], operands.size() > 2 ? std::optional(operands[2]) : std::nullopt};
}

/// For each matrix, the first of those that it is linked to through shared inputs.
std::vector<size_t> eldest_relatives(std::span<const Matrix> matrices) {
  std::vector<size_t> elders(matrices.size());
  std::iota(elders.begin(), elders.end(), 0);
  const auto eldest = [&](size_t index) {
    while (elders[index] != index) {
      index = elders[index];
    }
    return index;
  };
  std::map<std::pair<Value, std::optional<Value>>, size_t> readers;
  for (size_t index = 0; index < matrices.size(); ++index) {
    for (const LayerToFit* layer : matrices[index].layers) {
      const Family::Source source = source_of(*layer);
      const size_t own = eldest(index);
      const size_t other =
          eldest(readers.try_emplace({source.rows, source.ends}, index).first->second);
      elders[std::max(own, other)] = std::min(own, other);
    }
  }
  std::ranges::transform(elders, elders.begin(), eldest);
  return elders;
}

void add_matrix(Family& family, Matrix& matrix, const Interpreter& interpreter) {
  const auto unit = std::ranges::find_if(family.units, [&](const Unit& each) {
    return each.matrices[0]->layers[0]->stands_apart == matrix.layers[0]->stands_apart;
  });
  (unit != family.units.end() ? *unit : family.units.emplace_back()).matrices.push_back(&matrix);
  for (const LayerToFit* layer : matrix.layers) {
    const Family::Source source = source_of(*layer);
    const int64_t experts =
        source.ends ? interpreter.trace().type(*source.ends).shape[0].constant().value_or(1) : 1;
    const size_t known = interpreter.position_of(source.rows);
    const size_t start = layer->table || known == 0 ? 0 : known - 1;
    family.start = family.sources.empty() ? start : std::min(family.start, start);
    family.experts = family.sources.empty() || family.experts == experts ? experts : 1;
    family.ready =
        std::max({family.ready, known, interpreter.position_of(source.ends.value_or(source.rows))});
    if (std::ranges::count(family.sources, source) == 0) {
      family.sources.push_back(source);
    }
  }
}

}  // namespace

int64_t Matrix::bytes_in(const prim::PackQuantized& packing) const {
  return rt::ceil_div(columns, rt::Packing::kColumns) *
         rt::Packing{packing.bits, packing.group, sizeof(rt::BFloat16), depth}.panel_bytes();
}

std::vector<Matrix*> Family::matrices() const {
  std::vector<Matrix*> all;
  for (const Unit& unit : units) {
    all = joined(std::move(all), unit.matrices);
  }
  return all;
}

std::vector<Value> Family::watched() const {
  std::vector<Value> values;
  for (const Source& source : sources) {
    values.insert(values.end(), {source.rows, source.ends.value_or(source.rows)});
  }
  return values;
}

double Family::elements() const {
  double count = 0;
  for (const Matrix* matrix : matrices()) {
    count += static_cast<double>(matrix->depth * matrix->columns);
  }
  return count;
}

std::vector<Family> find_families(const Interpreter& interpreter, std::span<Matrix> matrices) {
  const std::vector<size_t> elders = eldest_relatives(matrices);
  std::vector<Family> families(matrices.size());
  for (size_t index = 0; index < matrices.size(); ++index) {
    add_matrix(families[elders[index]], matrices[index], interpreter);
  }
  std::erase_if(families, [](const Family& family) { return family.units.empty(); });
  std::ranges::stable_sort(families, {}, &Family::ready);
  return families;
}

}  // namespace symtrace::calibration
