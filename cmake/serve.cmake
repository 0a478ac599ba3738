# The servers. Only the program links them.
tachy_folder(serve USES tachy_tasks Boost::headers ${zmq_LIBRARY} Threads::Threads TESTS_USE tachy_registry)
target_include_directories(tachy_serve SYSTEM PRIVATE ${cppzmq_INCLUDE_DIR})
target_compile_definitions(tachy_serve PRIVATE TACHY_VERSION="${PROJECT_VERSION}")

if(TACHY_TESTS)
  add_executable(scripted_server tests/serve/scripted/server.cpp)
  target_link_libraries(scripted_server PRIVATE tachy_serve)
endif()

# It reaches all that links src/io. In the rest, which is the engine, only one of the server's threads ever runs.
option(TACHY_SANITIZE_THREADS "Build the server with ThreadSanitizer" OFF)
if(TACHY_SANITIZE_THREADS)
  target_compile_options(tachy_io PUBLIC -fsanitize=thread -Og -g1)
  target_link_options(tachy_io PUBLIC -fsanitize=thread)
endif()

# A fuzzer for each file of tests/fuzz. tools/reliability.sh builds them with libFuzzer; they are no part of `all`.
if(TACHY_TESTS)
  file(GLOB fuzzers CONFIGURE_DEPENDS tests/fuzz/*.cpp)
  foreach(source IN LISTS fuzzers)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${source})
    target_include_directories(fuzz_${name} PRIVATE tests)
    target_link_libraries(fuzz_${name} PRIVATE tachy_serve tachy_registry)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
