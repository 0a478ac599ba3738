# Stand-ins for NVIDIA's libraries, each in a folder of its own under stand_in/, and the tests that link them.
function(tachy_stand_in source name version)
  add_library(stand_in_${source} SHARED tests/backends/stand_in/libraries/${source}.cpp)
  set_target_properties(stand_in_${source} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY stand_in/${source})
  target_include_directories(stand_in_${source} PRIVATE src)
  target_link_libraries(stand_in_tests PRIVATE stand_in_${source})
endfunction()

file(GLOB stand_in_tests CONFIGURE_DEPENDS tests/backends/stand_in/*.cpp)
add_executable(stand_in_tests ${stand_in_tests})
target_include_directories(stand_in_tests PRIVATE tests)
target_link_libraries(stand_in_tests PRIVATE tachy_registry test_main)
# Once they are loaded, opening a library by its name finds them. The older kind of run path beats LD_LIBRARY_PATH.
target_link_options(stand_in_tests PRIVATE LINKER:--no-as-needed,--disable-new-dtags)
add_test(NAME stand_in COMMAND stand_in_tests)

tachy_stand_in(driver cuda 1)
tachy_stand_in(nvrtc nvrtc 13)
tachy_stand_in(cublaslt cublasLt 13)
tachy_stand_in(cudnn cudnn 9)
target_link_libraries(stand_in_cublaslt PRIVATE stand_in_driver)
