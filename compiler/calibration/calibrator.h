// Calibration for one compile, over all its entry points and variants.
#pragma once

#include <filesystem>

#include "compiler/passes/calibration.h"

namespace symtrace {

struct CalibrationOptions {
  /// As --calibrate takes them.
  std::vector<std::string> flags;
  /// The names of the entry points.
  std::vector<std::string> entries;
  /// Measures each layer's share of the error even if nothing depends on it.
  bool explains = false;
  /// Gets lines such as "calibrating: 37%, about 2 min left", often.
  std::function<void(std::string_view)> on_progress;
};

class Calibrator : public Calibration {
 public:
  /// Reads an entry point's calls, which serve until another's are read. Throws BadInput.
  virtual void select(const std::string& entry, const Trace& imported) = 0;
  /// Whether weights that an entry point was left to round plainly have since been fitted.
  virtual bool has_news_for(const std::string& entry) const = 0;
  /// Once all have been selected. Throws BadInput if a flag fits none.
  virtual void insist_all_used() const = 0;
  /// Whether any pass has asked it for anything.
  virtual bool was_asked() const = 0;
  virtual std::vector<std::filesystem::path> files() const = 0;
};

std::unique_ptr<Calibrator> make_calibrator(CalibrationOptions options);

}  // namespace symtrace
