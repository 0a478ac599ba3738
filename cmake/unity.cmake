# Most of a build's time goes on headers and templates that a folder's files share. So each folder is compiled as one
# unit, and the private names in it must differ. `make lint` checks that every file also compiles alone.
option(TACHY_UNITY "Compile each folder as one unit; without it, a change to one file rebuilds sooner" ON)

# In these, the files are alternatives that use the same names, or Highway includes them again for each processor.
set(compiled_apart "/src/(backends/(cpu|cuda/families|cuda/libraries)|cli/commands|tasks/vision|tools/quant)$")

function(tachy_compile_by_folder target)
  if(NOT TACHY_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    if(NOT folder MATCHES ${compiled_apart})
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
