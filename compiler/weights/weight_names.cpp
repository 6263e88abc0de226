#include "compiler/weights/weight_names.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/support/text.h"
#include "compiler/weights/folding.h"

namespace symtrace {
namespace {

/// Under different names, smaller weights are often equal by chance, as biases of zero are.
constexpr int64_t kLeastSharedBytes = 16 << 10;

int64_t bytes_of(const WeightData& weight) {
  return weight.type.bytes().constant().value();
}

WeightData as_stored(WeightData weight) {
  weight.type.dtype = std::exchange(weight.stored, std::nullopt).value();
  return weight;
}

bool are_equal(const WeightData& a, const WeightData& b) {
  if (a.stored && a.stored == b.stored && a.type == b.type) {
    return are_equal(as_stored(a), as_stored(b));
  }
  return a.type == b.type &&
         (bytes_of(a) == 0 ||
          std::memcmp(read_weight(a).get(), read_weight(b).get(), bytes_of(a)) == 0);
}

}  // namespace

WeightNames name_weights(const std::vector<Program>& programs) {
  const std::map<std::string, TensorType> state = state_of(programs);
  WeightNames names;
  for (const Program& program : programs) {
    std::map<std::string, WeightData> own;
    for (const Trace& variant : program.variants) {
      own.insert(variant.metadata->weights.begin(), variant.metadata->weights.end());
    }
    std::map<std::string, WeightData> added;
    std::map<std::string, std::string>& keys = names.keys.emplace_back();
    for (const auto& entry : own) {
      const std::string& key = entry.first;
      const WeightData& weight = entry.second;
      auto found = names.weights.find(key);
      const bool is_taken = found != names.weights.end();
      // A checkpoint must not reach a constant through a parameter that happened to equal it.
      const auto can_share = [&](const WeightData& earlier) {
        return (state.contains(key) || earlier.is_in_state_dict == weight.is_in_state_dict) &&
               are_equal(earlier, weight);
      };
      if (is_taken && can_share(found->second)) {
        keys[key] = key;
        for (const std::string& alias : weight.aliases) {
          if (std::vector<std::string>& all = found->second.aliases;
              std::find(all.begin(), all.end(), alias) == all.end()) {
            all.push_back(alias);
          }
        }
        continue;
      }
      if (is_taken && state.contains(key)) {
        throw BadInput(
            "the entry point '{}' has another type or first value for the state '{}' than an "
            "earlier one; export them in the same state, or rename the buffer",
            program.name, one_line(key));
      }
      found =
          state.contains(key) || bytes_of(weight) < kLeastSharedBytes
              ? names.weights.end()
              : std::find_if(names.weights.begin(), names.weights.end(), [&](const auto& earlier) {
                  return !state.contains(earlier.first) && can_share(earlier.second);
                });
      const std::string name = is_taken ? program.name + "/" + key : key;
      if (found == names.weights.end()) {
        added[keys[key] = name] = weight;
      } else {
        keys[key] = found->first;
        auto& equals = names.equals[found->first];
        if (equals.empty()) {
          equals.push_back(joined({found->first}, found->second.aliases));
        }
        equals.push_back(joined({name}, weight.aliases));
        found->second.aliases = joined(joined(found->second.aliases, {name}), weight.aliases);
      }
    }
    names.weights.merge(added);
  }
  return names;
}

}  // namespace symtrace
