// Reads pickled tensors: the dict in exports from PyTorch 2.8 and older, and tensor subclasses.
//
// It imports nothing and calls nothing: a call in the pickle is only noted, and those that rebuild
// a tensor are then read for their arguments.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

namespace symtrace {

/// Describes each item as the `config` of newer archives does; all but plain tensors have
/// "use_pickle", and a subclass has the tensors that it wraps as "parts". Throws BadInput, with
/// words that complete "the pickle ...".
nlohmann::json describe_pickled_tensors(std::string_view code);
/// The same for a pickle of one tensor.
nlohmann::json describe_pickled_tensor(std::string_view code);
/// The tensors in nested tuples, lists and dicts, in order, each as the number of its object.
std::vector<size_t> identify_pickled_tensors(std::string_view code);

}  // namespace symtrace
