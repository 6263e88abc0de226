#include "runtime/tasks/base/failure.h"

#include <nlohmann/json.hpp>

namespace symtrace::tasks {

symtrace_status report_exception() noexcept {
  const auto report = [](symtrace_status status, const char* message) {
    symtrace_hook_fail(SYMTRACE_OK, message);  // with this status it only sets the last error
    return status;
  };
  try {
    throw;
  } catch (const RuntimeError& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(SYMTRACE_OUT_OF_MEMORY, "out of memory");
  } catch (const nlohmann::json::exception& error) {
    return report(SYMTRACE_INVALID_MODEL, error.what());
  } catch (const std::exception& error) {
    return report(SYMTRACE_SYSTEM_ERROR, error.what());
  } catch (...) {
    return report(SYMTRACE_SYSTEM_ERROR, "an exception of unknown type");
  }
}

}  // namespace symtrace::tasks
