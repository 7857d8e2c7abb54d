# The library again, with coverage. It is kept out of compile_commands.json, so that it is linted only once.
coucx_add_library(fuzzed_parsers)
set_target_properties(fuzzed_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(fuzzed_parsers PUBLIC -O0 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr
                                             -fno-sanitize-recover=all)
target_link_options(fuzzed_parsers PUBLIC -fsanitize=fuzzer,address,undefined)

# The first fuzzer precompiles the headers for all.
function(coucx_fuzzer target source)
  add_executable(fuzz_${target} ${source})
  target_link_libraries(fuzz_${target} PRIVATE fuzzed_parsers)
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS COUCX_FUZZ_TARGET=$<TARGET_PROPERTY:FUZZED>)
  set_target_properties(fuzz_${target} PROPERTIES FUZZED ${target})
  if(target STREQUAL handshake)
    target_precompile_headers(fuzz_${target} PRIVATE <coucx/coucx.hpp>)
  else()
    target_precompile_headers(fuzz_${target} REUSE_FROM fuzz_handshake)
  endif()
endfunction()

foreach(target handshake worker_address descriptor control_message batch)
  coucx_fuzzer(${target} parsers.cpp)
  add_test(NAME fuzz.${target} COMMAND fuzz_${target} -seed=1 -runs=50000 -max_len=300 -len_control=0)
endforeach()

foreach(target frames handshakes)
  coucx_fuzzer(${target} sequences.cpp)
  # UCX keeps its pointers where LeakSanitizer does not look.
  add_test(NAME fuzz.${target} COMMAND fuzz_${target} -seed=1 -max_total_time=15 -max_len=300 -len_control=0 -timeout=30 -detect_leaks=0)
  set_tests_properties(fuzz.${target} PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endforeach()

# Each source is linted once.
set_target_properties(fuzz_worker_address fuzz_descriptor fuzz_control_message fuzz_batch fuzz_handshakes
                      PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
