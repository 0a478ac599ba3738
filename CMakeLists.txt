cmake_minimum_required(VERSION 3.22)
project(tachy VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# Without contraction, host arithmetic rounds as the references' does: one ulp can change a state's bin.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

option(TACHY_TESTS "Build the tests" ON)
include(cmake/dependencies.cmake)

# The CUDA back end carries its kernels and tuning tables as text, and compiles the kernels when a model loads.
file(GLOB embedded CONFIGURE_DEPENDS src/backends/cuda/kernels/*.cuh src/backends/cuda/tuning/*.txt)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=embedded.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} cmake/embed.cmake
  VERBATIM)

# One library for each folder of src/, and one test program for the folder of tests/ that mirrors it.
function(tachy_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "GENERATED;USES;TESTS_USE")
  get_filename_component(name ${folder} NAME)
  file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  add_library(tachy_${name} STATIC ${sources} ${ARG_GENERATED})
  target_include_directories(tachy_${name} PUBLIC src)
  target_link_libraries(tachy_${name} PUBLIC ${ARG_USES})
  file(GLOB tests CONFIGURE_DEPENDS tests/${folder}/*.cpp)
  if(TACHY_TESTS AND tests)
    add_executable(${name}_tests ${tests})
    target_include_directories(${name}_tests PRIVATE tests)
    target_link_libraries(${name}_tests PRIVATE tachy_${name} ${ARG_TESTS_USE} GTest::gmock_main)
    add_test(NAME ${name} COMMAND ${name}_tests)
  endif()
endfunction()

enable_testing()
tachy_folder(core USES fmt::fmt)
tachy_folder(quant USES tachy_core)
tachy_folder(io USES tachy_quant nlohmann_json::nlohmann_json PNG::PNG PkgConfig::turbojpeg PkgConfig::sentencepiece PkgConfig::pcre2-8 PkgConfig::utf8proc)
tachy_folder(graph USES tachy_quant)
tachy_folder(nn USES tachy_graph TESTS_USE tachy_cpu tachy_io)
tachy_folder(models/common USES tachy_nn tachy_io PkgConfig::xxhash)
tachy_folder(models/pi05 USES tachy_nn tachy_io PkgConfig::xxhash)
tachy_folder(models/vision USES tachy_common)
tachy_folder(models/decoder USES tachy_nn tachy_io PkgConfig::xxhash)
tachy_folder(models/cosmos3 USES tachy_common)
tachy_folder(models/flux USES tachy_common tachy_decoder)
tachy_folder(plan USES tachy_graph TESTS_USE tachy_cpu tachy_nn rapidcheck)
tachy_folder(backends USES tachy_plan TESTS_USE tachy_cpu tachy_nn)
tachy_folder(backends/cpu USES tachy_backends PkgConfig::hwy OpenMP::OpenMP_CXX TESTS_USE tachy_io tachy_nn)
tachy_folder(backends/cuda USES tachy_backends PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS}
             GENERATED embedded.cpp TESTS_USE tachy_runtime)
tachy_folder(runtime USES tachy_pi05 tachy_decoder tachy_cosmos3 tachy_flux tachy_vision tachy_cpu tachy_cuda)
tachy_folder(accuracy USES tachy_runtime)
tachy_folder(demo USES tachy_runtime)
tachy_folder(chat USES tachy_runtime)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(tachy ${cli_sources})
target_compile_definitions(tachy PRIVATE TACHY_VERSION="${PROJECT_VERSION}")
target_link_libraries(tachy PRIVATE tachy_accuracy tachy_chat tachy_demo CLI11::CLI11)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/share ${PROJECT_BINARY_DIR}/share SYMBOLIC)

if(TACHY_TESTS)
  add_executable(demonstrations tools/demo/demonstrations.cpp)
  target_link_libraries(demonstrations PRIVATE tachy_demo)
  add_executable(run_decoder tests/models/run_decoder.cpp src/cli/flags.cpp)
  target_link_libraries(run_decoder PRIVATE tachy_runtime CLI11::CLI11)
  add_executable(run_prompt tests/models/run_prompt.cpp src/cli/flags.cpp)
  target_link_libraries(run_prompt PRIVATE tachy_runtime CLI11::CLI11)
endif()

include(cmake/serve.cmake)
include(cmake/library.cmake)
