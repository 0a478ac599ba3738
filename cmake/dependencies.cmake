# Finds every library, or says which are missing and how to install them.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)

set(cmake_packages Boost CLI11 fmt JPEG nlohmann_json PkgConfig PNG)
if(TACHY_TESTS)
  list(APPEND cmake_packages GTest rapidcheck)
endif()
foreach(package IN LISTS cmake_packages)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()

foreach(module libexif libhwy libpcre2-8 libutf8proc libwebp libwebpdemux libxxhash sentencepiece)
  string(REGEX REPLACE "^lib" "" name ${module})
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${name}_FOUND)
    list(APPEND missing ${module})
  endif()
endforeach()

# Headers only. Its CMake package has another name in each distribution, so look for the header.
find_path(msgpack_INCLUDE_DIR msgpack.hpp)
if(NOT msgpack_INCLUDE_DIR)
  list(APPEND missing msgpack-cxx)
endif()

# The pkg-config files of these two also name the headers of what they link, which nothing here includes.
find_library(zmq_LIBRARY zmq)
find_path(cppzmq_INCLUDE_DIR zmq.hpp)
if(NOT zmq_LIBRARY OR NOT cppzmq_INCLUDE_DIR)
  list(APPEND missing "libzmq with cppzmq")
endif()

find_library(sndfile_LIBRARY sndfile)
find_path(sndfile_INCLUDE_DIR sndfile.h)
if(NOT sndfile_LIBRARY OR NOT sndfile_INCLUDE_DIR)
  list(APPEND missing libsndfile)
endif()

find_path(stb_INCLUDE_DIR stb/stb_image.h)
if(NOT stb_INCLUDE_DIR)
  list(APPEND missing stb)
endif()

if(missing)
  file(STRINGS ${PROJECT_SOURCE_DIR}/packages/debian.txt debian_packages)
  list(JOIN debian_packages " " debian_packages)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Not found: ${missing}. On Debian or Ubuntu, run `make setup`, or:\n"
                      "  sudo apt-get install ${debian_packages}")
endif()

add_library(image_codecs INTERFACE)
target_include_directories(image_codecs SYSTEM INTERFACE ${stb_INCLUDE_DIR})
target_link_libraries(image_codecs INTERFACE JPEG::JPEG PNG::PNG PkgConfig::exif PkgConfig::webpdemux PkgConfig::webp)
# stb_image leaves the unused part of a palette uninitialised, and a damaged file can point into it.
if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  set_source_files_properties(src/io/image/bmp.cpp PROPERTIES COMPILE_OPTIONS -ftrivial-auto-var-init=pattern)
endif()
