#include "compiler/driver/variants.h"

#include <algorithm>

#include "compiler/frontend/custom_operators.h"
#include "compiler/report/operators.h"
#include "compiler/support/text.h"
#include "compiler/trace/layout.h"

namespace symtrace {
namespace {

/// Whether every call that `narrow` takes also passes the checks of `wide`.
bool implies(const Trace& narrow, const Trace& wide) {
  const Facts facts = prologue_facts(narrow);
  return std::all_of(
      wide.preferences.begin(), wide.preferences.end(), [&](const Preference& wanted) {
        return facts.proves(wanted.condition) ||
               std::any_of(
                   narrow.preferences.begin(), narrow.preferences.end(),
                   [&](const Preference& own) { return own.condition == wanted.condition; });
      });
}

class VariantPlanner {
 public:
  VariantPlanner(const Importer& importer, const Executors& executors,
                 const CompileOptions& options, Calibration* calibration)
      : importer_(importer), executors_(executors), options_(options), calibration_(calibration) {
    request_.uses_libtorch = any_has(executors, &ExecutorTraits::runs_whole_operators);
    request_.custom_operators = load_custom_operators(options.operator_libraries);
    request_.keeps_all_whole = !executors.empty() && executors[0]->traits().runs_whole_operators;
  }

  EntryPoint run() {
    const auto specializer =
        std::find_if(executors_.begin(), executors_.end(),
                     [](const auto& each) { return each->traits().specializes; });
    for (const std::string& text : options_.specializations) {
      ImportRequest request = request_;
      request.specialization = {
          text, specializer != executors_.end() ? std::string((*specializer)->name()) : ""};
      add_variants(request);
    }
    try {
      add_variants(request_);
    } catch (const Unsupported& error) {
      if (variants_.empty()) {
        throw;
      }
      note_gap(error);
    }
    return finish();
  }

 private:
  struct Variant {
    Trace trace;
    VariantHistory history;
  };

  /// Tries the executors with their checks, and then without those of each, of each pair, ...
  void add_variants(const ImportRequest& request) {
    const ImportedModel model = importer_(request);
    result_.relaxed_bounds = model.relaxed_bounds;
    result_.notes = model.notes;
    result_.warnings = model.warnings;
    const Specialization& wanted = request.specialization;
    if (wanted.text.empty()) {
      general_ = model.trace;
      for (const Trace& earlier : model.earlier_variants) {
        insert(lower(earlier, executors_));
      }
    }
    std::vector<std::set<std::string>> doubted = {{}};
    for (size_t next = 0; next < doubted.size(); ++next) {
      Executors executors = executors_;
      for (auto& executor : executors) {
        executor = doubted[next].contains(std::string(executor->name())) ? without_checks(executor)
                                                                         : executor;
      }
      Variant variant;
      try {
        variant = lower_or_delegate(request, model.trace, executors);
      } catch (const Unsupported& error) {
        if (next == 0) {
          throw;
        }
        note_gap(error);
        continue;
      }
      if (!wanted.text.empty() &&
          (wanted.owner.empty() || !has_claimed(variant.trace, wanted.owner))) {
        idle_flags_.push_back(
            fmt::format("--specialize '{}' adds no variant, since no executor in use gains by it",
                        wanted.text));
        return;
      }
      for (const Preference& check :
           sublist(variant.trace.preferences,
                   static_cast<int>(std::min(model.trace.preferences.size(),
                                             variant.trace.preferences.size())))) {
        std::set<std::string> more = doubted[next];
        more.insert(check.owner);
        if (std::find(doubted.begin(), doubted.end(), more) == doubted.end()) {
          doubted.push_back(std::move(more));
        }
      }
      insert(std::move(variant));
    }
  }

  /// An operator whose primitives nobody claims is read again, and kept whole for LibTorch.
  Variant lower_or_delegate(ImportRequest request, Trace trace, const Executors& executors) const {
    for (;; trace = importer_(request).trace) {
      try {
        return lower(trace, executors);
      } catch (const Unclaimed& error) {
        const size_t before = request.whole_nodes.size();
        request.whole_nodes.insert(error.nodes.begin(), error.nodes.end());
        if (!request.uses_libtorch || request.whole_nodes.size() == before) {
          throw;
        }
      }
    }
  }

  Variant lower(const Trace& trace, const Executors& executors) const {
    std::optional<Trace> with_composites;
    Remarks remarks;
    Trace lowered = lower_trace(
        trace, executors,
        [&](const Trace& stage) {
          options_.on_stage(stage);
          if (options_.explains &&
              (stage.stage == "remove mutation" || stage.stage == "recognize attention")) {
            with_composites = stage;
          }
        },
        options_.precision, remarks, calibration_);
    std::string operators =
        with_composites ? explain_operators(*with_composites, lowered, executors) : "";
    return {std::move(lowered), {std::move(remarks), std::move(operators)}};
  }

  /// Ahead of any variant that would take all its calls.
  void insert(Variant variant) {
    const auto wider = std::find_if(variants_.begin(), variants_.end(), [&](const Variant& other) {
      return implies(variant.trace, other.trace);
    });
    if (wider == variants_.end() || !implies(wider->trace, variant.trace)) {
      variants_.insert(wider, std::move(variant));
    }
  }

  void note_gap(const Unsupported& error) {
    const std::vector<std::string> lines = split(error.what(), '\n');
    gap_ = lines.size() > 1 ? std::string(trim(lines[1])) : lines[0];
  }

  EntryPoint finish() {
    Program& program = result_.program;
    for (Variant& variant : variants_) {
      result_.histories.push_back(std::move(variant.history));
      program.variants.push_back(std::move(variant.trace));
    }
    const Trace& last = program.variants.back();
    program.general = last.preferences.empty() ? last : general_.value_or(last);
    if (!std::all_of(program.general.preferences.begin(), program.general.preferences.end(),
                     [](const Preference& each) { return mentions_layout(each.condition); })) {
      program.general.requirements.clear();  // they may hold only where those do
    }
    program.general.preferences.clear();
    result_.warnings = joined(std::move(result_.warnings), idle_flags_);
    for (const Remark& remark : result_.histories.back().remarks) {
      if (remark.topic == kWarning) {
        result_.warnings.push_back(remark.text);
      }
    }
    if (!last.preferences.empty()) {
      result_.notes.push_back("inputs that fit no variant are refused" +
                              (gap_.empty() ? "" : ", because of " + gap_));
    }
    return std::move(result_);
  }

  const Importer& importer_;
  const Executors& executors_;
  const CompileOptions& options_;
  Calibration* calibration_;
  ImportRequest request_;
  std::vector<Variant> variants_;
  std::optional<Trace> general_;
  std::vector<std::string> idle_flags_;
  std::string gap_;  // why there is no variant without checks
  EntryPoint result_;
};

}  // namespace

EntryPoint lower_variants(const Importer& importer, const Executors& executors,
                          const CompileOptions& options, Calibration* calibration) {
  return VariantPlanner(importer, executors, options, calibration).run();
}

}  // namespace symtrace
