// The flags of --calibrate, read as calls of a library's entry points.
#pragma once

#include "compiler/arrays/arrays.h"
#include "compiler/calibration/interpreter.h"

namespace symtrace::calibration {

/// Inputs by their names.
struct CallInputs {
  /// The flags that it came from.
  std::string name;
  std::map<std::string, Buffer> tensors;
  std::map<std::string, Expr> scalars;
  /// The shapes of the caches of pages that were left out, and start empty.
  std::map<std::string, Sizes> blanks;
};

/// Nothing if the call is for another variant. Throws BadInput if the model refuses its sizes.
std::optional<Run> start_run(const Trace& trace, const CallInputs& call);

/// Its methods throw BadInput.
class CallFlags {
 public:
  /// Each is FILE, NAME=FILE or NAME=VALUE, perhaps after "ENTRY/".
  CallFlags(const std::vector<std::string>& flags, const std::vector<std::string>& entries);

  /// An input that comes again starts the next call. Among several entry points, flags that name
  /// none go to those that they fit.
  std::vector<CallInputs> calls_of(const std::string& entry, const Trace& trace);
  /// Once every entry point has been asked for.
  void insist_all_used() const;
  std::vector<std::filesystem::path> files() const;

 private:
  struct Flag {
    std::string text;
    std::string entry;  // empty if it is for any that it fits
    std::string input;  // empty if its file has the names
    std::string value;
    bool is_used = false;
    /// Why each entry point so far has not taken it.
    std::vector<std::string> faults;
  };

  static CallInputs read(const Flag& flag, const Trace& trace);

  std::vector<Flag> flags_;
};

}  // namespace symtrace::calibration
