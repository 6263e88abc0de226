#include "compiler/frontend/renaming.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

std::vector<std::string> pairs_in(const std::vector<std::string>& flags) {
  return flags.empty() ? flags : split(join(flags, ","), ',');
}

std::string no_such_size(const std::string& old_name, const std::vector<NamedSize>& sizes) {
  const auto describe = [](const NamedSize& size) {
    return fmt::format("{} ({})", size.name, one_line(size.recorded));
  };
  return fmt::format("there is no size '{}'; {}", one_line(old_name),
                     sizes.empty() ? "every size is static, or named by --input"
                                   : "the sizes are " + join(sizes, ", ", describe));
}

}  // namespace

void rename_sizes(std::vector<NamedSize>& sizes, NamePool pool, const ImportOptions& options,
                  std::vector<std::string>& notes) {
  std::map<std::string, std::string> chosen;
  for (const std::string& pair : pairs_in(options.renames)) {
    const std::string flag = fmt::format("--rename {}", one_line(trim(pair)));
    const std::vector<std::string> sides = split(pair, '=');
    if (sides.size() != 2) {
      throw BadInput("{}: expected OLD=NEW, as in s77=batch", flag);
    }
    const std::string old_name(trim(sides[0]));
    const std::string new_name(trim(sides[1]));
    try {
      check_symbol_name(new_name);
    } catch (const InvalidTrace& error) {
      throw BadInput("{}: {}", flag, error.what());
    }
    const auto size = std::find_if(sizes.begin(), sizes.end(), [&](const NamedSize& each) {
      return each.recorded == old_name || each.name == old_name;
    });
    if (size == sizes.end() && options.renames_may_miss) {
      notes.push_back(fmt::format("{} does nothing here: {}", flag, no_such_size(old_name, sizes)));
    } else if (size == sizes.end()) {
      throw BadInput("{}: {}", flag, no_such_size(old_name, sizes));
    } else if (const auto [at, is_new] = chosen.emplace(size->recorded, new_name); !is_new) {
      if (at->second != new_name) {
        throw BadInput("{}: that size is already renamed to '{}'", flag, at->second);
      }
    } else if (pool.take(new_name) != new_name) {
      throw BadInput("{}: another size has that name; --input can say that two are equal", flag);
    }
  }
  for (NamedSize& size : sizes) {
    size.name = chosen.contains(size.recorded) ? chosen[size.recorded] : pool.take(size.name);
  }
}

}  // namespace symtrace
