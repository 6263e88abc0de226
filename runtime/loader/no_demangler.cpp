// libsymtrace.so carries its own copy of the parts of libstdc++ that it uses, so that it needs only
// the C library. The demangler would be a quarter of it, and serves only the last words of
// std::terminate. The linker's --wrap sends that call here, and the name is printed as it is.
#include <cstddef>

extern "C" char* __wrap___cxa_demangle(const char* /*name*/, char* /*buffer*/, size_t* /*length*/,
                                       int* status) {
  constexpr int kNotAMangledName = -2;
  if (status != nullptr) {
    *status = kNotAMangledName;
  }
  return nullptr;
}
