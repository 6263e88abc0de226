#include "compiler/support/shortage.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <optional>

namespace symtrace {
namespace {

bool has_any(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(), [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

std::optional<uint64_t> limit_on(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY
             ? std::optional(limit.rlim_cur)
             : std::nullopt;
}

}  // namespace

std::string out_of_memory() {
  const std::optional<uint64_t> limit = limit_on(RLIMIT_AS);
  return limit ? fmt::format(
                     "out of memory: the address space is limited to {} MB; raise that with ulimit "
                     "-v",
                     *limit >> 20U)
               : "out of memory";
}

bool blames_memory(std::string_view error) {
  // Under a limit, a thread's stack or a library cannot be mapped, and a stack that cannot grow is
  // a fault.
  return has_any(error, {"Cannot allocate memory", "memory exhausted", "out of memory",
                         "std::bad_alloc"}) ||
         (limit_on(RLIMIT_AS) &&
          has_any(error, {"Resource temporarily unavailable", "failed to map segment",
                          "cannot map zero-fill pages", "cannot allocate", "Segmentation fault"}));
}

std::string shortage_in(const std::filesystem::path& folder, std::string_view output) {
  const bool blames_disk = has_any(output, {"No space left on device", "Disk quota exceeded"});
  std::error_code ignored;
  // The assembler takes any short write for a full disk.
  if (const std::optional<uint64_t> limit = limit_on(RLIMIT_FSIZE);
      limit && (has_any(output, {"File too large", "File size limit exceeded"}) ||
                (blames_disk && std::filesystem::space(folder, ignored).available > *limit))) {
    return fmt::format("a file would pass the limit of {} bytes; raise that with ulimit -f",
                       *limit);
  }
  if (blames_disk) {
    return fmt::format(
        "the disk that holds '{}' is full; free some of it, or write the output elsewhere",
        folder.parent_path().string());
  }
  return blames_memory(output) ? out_of_memory() : "";
}

}  // namespace symtrace
