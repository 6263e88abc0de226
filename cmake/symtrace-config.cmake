# Gives symtrace::symtrace, symtrace::static, symtrace::tasks, symtrace::symtracec and symtrace_add_model.
include("${CMAKE_CURRENT_LIST_DIR}/symtrace-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/AddModel.cmake")
