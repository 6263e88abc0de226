# The target symtrace_onnx_schema: the classes of ONNX's own onnx.proto, on protobuf's small runtime.
set(folder "${PROJECT_BINARY_DIR}/onnx_schema")
set(own "${PROJECT_SOURCE_DIR}/compiler/frontend/onnx")
set(generated onnx.pb.cc onnx.pb.h newer_fields.pb.cc newer_fields.pb.h)
list(TRANSFORM generated PREPEND "${folder}/")
file(MAKE_DIRECTORY "${folder}")
add_custom_command(OUTPUT ${generated}
                   COMMAND "${PROTOC}" "--cpp_out=lite:${folder}" -I "${ONNX_SCHEMA_DIR}" -I "${own}"
                           onnx.proto newer_fields.proto
                   DEPENDS "${ONNX_SCHEMA_DIR}/onnx.proto" "${own}/newer_fields.proto")
add_library(symtrace_onnx_schema STATIC ${generated})
target_include_directories(symtrace_onnx_schema SYSTEM PUBLIC "${folder}" "${PROTOBUF_INCLUDE_DIR}")
target_compile_options(symtrace_onnx_schema PRIVATE -w)
target_link_libraries(symtrace_onnx_schema PUBLIC "${PROTOBUF_LIBRARY}" Threads::Threads)
