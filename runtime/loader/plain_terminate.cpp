// libsymtrace.so carries its own copy of the parts of libstdc++ that it uses, so that it needs only
// the C library. The last words of std::terminate, with the demangler that they need, would be a
// quarter of it, and no exception gets that far. The linker's --wrap sends that call here.
#include <cstdlib>

extern "C" void __wrap__ZN9__gnu_cxx27__verbose_terminate_handlerEv() {
  std::abort();
}
