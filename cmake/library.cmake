# libtachy, which exports the C interface alone; what `cmake --install` installs; and the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB capi_sources CONFIGURE_DEPENDS src/capi/*.cpp)
set(exports ${PROJECT_SOURCE_DIR}/src/capi/exports.map)
add_library(tachy_library SHARED ${capi_sources})
set_target_properties(tachy_library PROPERTIES OUTPUT_NAME tachy EXPORT_NAME tachy SOVERSION 1 LINK_DEPENDS ${exports})
target_compile_definitions(tachy_library PRIVATE TACHY_VERSION="${PROJECT_VERSION}")
target_include_directories(tachy_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tachy_library PRIVATE tachy_registry)
# Never unloaded: OpenMP's threads and NVIDIA's libraries outlive every policy.
target_link_options(tachy_library PRIVATE LINKER:--version-script=${exports},--no-undefined,-z,nodelete)

# The wheel is the `runtime` component, installed into the Python package's folder.
install(TARGETS tachy RUNTIME COMPONENT runtime)
install(TARGETS tachy_library EXPORT tachy
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY share/tachy DESTINATION share COMPONENT runtime)
install(DIRECTORY include/tachy TYPE INCLUDE COMPONENT development)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tachy)
install(EXPORT tachy NAMESPACE tachy:: FILE tachy-config.cmake DESTINATION ${package_folder} COMPONENT development)
write_basic_package_version_file(tachy-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tachy-config-version.cmake DESTINATION ${package_folder} COMPONENT development)

if(SKBUILD)
  # NVIDIA's wheels lie beside ours. This must be the older kind of run path, which libraries that we open inherit:
  # NVRTC opens a second library of its own, and has no run path to find it by.
  set(nvidia_folders cu13 cuda_nvrtc cublas cudnn)
  list(TRANSFORM nvidia_folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  foreach(target tachy tachy_library)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${nvidia_folders}")
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  if(TACHY_NOTICES)  # Of the libraries that `make wheel` packs.
    install(DIRECTORY ${TACHY_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third-party COMPONENT runtime)
  endif()
else()
  # The same package as links, for PYTHONPATH=build/python.
  set(package ${PROJECT_BINARY_DIR}/python/tachy)
  file(GLOB modules CONFIGURE_DEPENDS python/tachy/*.py python/tachy/py.typed python/tachy/*/__init__.py)
  list(TRANSFORM modules REPLACE "(/python/tachy/[^/]+)/__init__.py$" "\\1")
  file(REMOVE_RECURSE ${package})
  file(MAKE_DIRECTORY ${package}/bin ${package}/lib)
  foreach(module IN LISTS modules)
    get_filename_component(name ${module} NAME)
    file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ../../../tachy ${package}/bin/tachy SYMBOLIC)
  file(CREATE_LINK ../../../libtachy.so.1 ${package}/lib/libtachy.so.1 SYMBOLIC)
endif()
