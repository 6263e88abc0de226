#include "compiler/driver/entry_points.h"

#include <algorithm>

#include "compiler/driver/variants.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// Those of `flags` that are for all entry points or, without its prefix, for `own`.
std::vector<std::string> flags_for(const ModelSource& own, const std::vector<ModelSource>& all,
                                   const std::vector<std::string>& flags) {
  std::vector<std::string> kept;
  for (const std::string& flag : flags) {
    const size_t slash = flag.find('/');
    const auto named = std::find_if(all.begin(), all.end(), [&](const ModelSource& each) {
      return slash != std::string::npos &&
             trim(std::string_view(flag).substr(0, slash)) == each.name;
    });
    if (named == all.end() || named->name == own.name) {
      kept.push_back(flag.substr(named == all.end() ? 0 : slash + 1));
    }
  }
  return kept;
}

EntryPoint lower(const ModelSource& source, const std::vector<ModelSource>& all,
                 const Executors& executors, CompileOptions options,
                 const std::set<std::string>& shared_state, Calibrator* calibrator) {
  for (auto* flags : {&options.import.inputs, &options.import.dropped_guards,
                      &options.import.renames, &options.specializations}) {
    *flags = flags_for(source, all, *flags);
  }
  options.import.program = source.program;
  options.import.renames_may_miss = all.size() > 1;
  const std::string prefix = all.size() > 1 ? source.name + ": " : "";
  try {
    options.on_phase("reading the model");
    const Importer read = open_model(source.file, options.import);
    const Importer importer = [&](const ImportRequest& request) {
      ImportedModel model = read(request);
      const auto share = [&](Trace& trace) {
        auto metadata = std::make_shared<Metadata>(*trace.metadata);
        metadata->shared_state = shared_state;
        trace.metadata = metadata;
      };
      share(model.trace);
      std::for_each(model.earlier_variants.begin(), model.earlier_variants.end(), share);
      if (calibrator != nullptr && request.specialization.text.empty()) {
        calibrator->select(source.name, model.trace);
      }
      options.on_phase("optimising");
      return model;
    };
    if (calibrator != nullptr && !options.specializations.empty()) {
      // All variants get the weights that are fitted first, and only this one takes every call.
      CompileOptions general = options;
      general.specializations.clear();
      general.on_stage = [](const Trace&) {};
      lower_variants(importer, executors, general, calibrator);
    }
    EntryPoint entry = lower_variants(importer, executors, options, calibrator);
    entry.program.name = source.name;
    return entry;
  } catch (const Unsupported& error) {
    throw Unsupported("{}{}", prefix, error.what());
  } catch (const BadInput& error) {
    throw BadInput("{}{}", prefix, error.what());
  }
}

}  // namespace

std::vector<ModelSource> find_models(const std::vector<std::string>& arguments) {
  std::vector<ModelSource> sources;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    std::error_code ignored;
    const bool is_named = equals != std::string::npos &&
                          identifier(argument.substr(0, equals)) == argument.substr(0, equals) &&
                          !std::filesystem::exists(argument, ignored);
    const std::filesystem::path file = argument.substr(is_named ? equals + 1 : 0);
    const std::string given = is_named ? argument.substr(0, equals) : "";
    const std::vector<std::string> programs = list_programs(file);
    if (programs.size() <= 1) {
      sources.push_back(
          {file, "",
           is_named ? given
                    : (arguments.size() == 1 ? "forward" : identifier(file.stem().string()))});
    }
    for (size_t index = 0; programs.size() > 1 && index < programs.size(); ++index) {
      sources.push_back(
          {file, programs[index], identifier((is_named ? given + "_" : "") + programs[index])});
    }
  }
  std::set<std::string> names;
  for (const ModelSource& source : sources) {
    if (!names.insert(source.name).second) {
      throw BadInput("two entry points would be called '{}'; name them, as in NAME={}", source.name,
                     source.file.string());
    }
  }
  return sources;
}

std::vector<Program> programs_of(const std::vector<EntryPoint>& entries) {
  std::vector<Program> programs;
  programs.reserve(entries.size());
  for (const EntryPoint& entry : entries) {
    programs.push_back(entry.program);
  }
  return programs;
}

std::vector<EntryPoint> lower_entry_points(const std::vector<ModelSource>& sources,
                                           const Executors& executors,
                                           const CompileOptions& options, Calibrator* calibrator) {
  std::vector<EntryPoint> entries;
  entries.reserve(sources.size());
  for (const ModelSource& source : sources) {
    entries.push_back(lower(source, sources, executors, options, {}, calibrator));
  }
  if (calibrator != nullptr) {
    calibrator->insist_all_used();
  }
  std::set<std::string> state;
  for (const auto& [key, type] : state_of(programs_of(entries))) {
    state.insert(key);
  }
  // One that only reads what another writes has taken that for a constant.
  for (size_t index = 0; sources.size() > 1 && index < sources.size(); ++index) {
    const Program& program = entries[index].program;
    const std::map<std::string, TensorType> own = state_of({program});
    const bool misses_state = std::any_of(state.begin(), state.end(), [&](const std::string& key) {
      return !own.contains(key) && program.variants.back().metadata->weights.contains(key);
    });
    if (misses_state || (calibrator != nullptr && calibrator->has_news_for(program.name))) {
      entries[index] = lower(sources[index], sources, executors, options, state, calibrator);
    }
  }
  return entries;
}

}  // namespace symtrace
