# The one module that uses LibTorch. symtracec opens it on demand; models that use aten link to it.
find_library(TORCH_CPU_LIBRARY torch_cpu PATHS "${SYMTRACE_LIBTORCH}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)
# In a conda environment that is a link, and the headers are beside the real file.
file(REAL_PATH "${TORCH_CPU_LIBRARY}" torch_cpu)
get_filename_component(torch_folder "${torch_cpu}" DIRECTORY)
find_path(TORCH_INCLUDE_DIR ATen/core/ivalue.h PATHS "${SYMTRACE_LIBTORCH}/include" "${torch_folder}/../include"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)

# Only LibTorch's own folders, since its neighbours may be other versions of our dependencies.
set(includes "${CMAKE_CURRENT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${includes}")
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK "${TORCH_INCLUDE_DIR}/${folder}" "${includes}/${folder}" SYMBOLIC)
endforeach()

add_library(symtrace_libtorch INTERFACE)
target_include_directories(symtrace_libtorch SYSTEM INTERFACE "${includes}" "${includes}/torch/csrc/api/include")
target_link_libraries(symtrace_libtorch INTERFACE "${torch_cpu}" "${torch_folder}/libc10.so")
target_link_options(symtrace_libtorch INTERFACE LINKER:--allow-shlib-undefined)

add_library(symtrace_torch SHARED dispatch.cpp script.cpp)
symtrace_expose(symtrace_torch PRIVATE runtime/torch)
target_compile_options(symtrace_torch PRIVATE -O0)
target_link_libraries(symtrace_torch PRIVATE symtrace_call symtrace_libtorch nlohmann_json::nlohmann_json)
target_link_options(symtrace_torch PRIVATE LINKER:-z,nodelete)
set_target_properties(symtrace_torch PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SYMTRACE_SUPPORT_DIR}"
                                                INSTALL_RPATH "${torch_folder}")

# A LibTorch that brings its own libstdc++ needs it, and a process has only one. The commands look
# in this folder first, and do without if the link dangles.
file(REMOVE_RECURSE "${SYMTRACE_SUPPORT_DIR}/runtime")
if(EXISTS "${torch_folder}/libstdc++.so.6")
  file(MAKE_DIRECTORY "${SYMTRACE_SUPPORT_DIR}/runtime")
  foreach(library libstdc++.so.6 libgcc_s.so.1)
    file(CREATE_LINK "${torch_folder}/${library}" "${SYMTRACE_SUPPORT_DIR}/runtime/${library}" SYMBOLIC)
  endforeach()
endif()
