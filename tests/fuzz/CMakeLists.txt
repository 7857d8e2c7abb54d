# The parsers are compiled again with coverage, and take precedence over the library's copies.
add_library(fuzzed_parsers OBJECT ../../src/core/wire.cpp ../../src/core/address.cpp ../../src/core/local_memory.cpp
            ../../src/core/control.cpp ../../src/net/handshake.cpp ../../src/msg/frame.cpp)
target_link_libraries(fuzzed_parsers PUBLIC coucx::coucx)
target_compile_options(fuzzed_parsers PUBLIC -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr
                                             -fno-sanitize-recover=all)
target_link_options(fuzzed_parsers PUBLIC -fsanitize=fuzzer,address,undefined)

foreach(target handshake worker_address descriptor control_message batch)
  add_executable(fuzz_${target} parsers.cpp)
  target_link_libraries(fuzz_${target} PRIVATE fuzzed_parsers)
  target_compile_definitions(fuzz_${target} PRIVATE COUCX_FUZZ_TARGET=${target})
  add_test(NAME fuzz.${target} COMMAND fuzz_${target} -seed=1 -runs=50000 -max_len=300 -len_control=0)
endforeach()
