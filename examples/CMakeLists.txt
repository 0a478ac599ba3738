# A project that uses an installed tachy:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(tachy_examples LANGUAGES C CXX)

find_package(tachy 0.1 REQUIRED)

add_executable(act_c act.c)
target_link_libraries(act_c PRIVATE tachy::tachy)

add_executable(chat_c chat.c)
target_link_libraries(chat_c PRIVATE tachy::tachy)

add_executable(act_cpp act.cpp)
target_compile_features(act_cpp PRIVATE cxx_std_17)
target_link_libraries(act_cpp PRIVATE tachy::tachy)

add_executable(draw_cpp draw.cpp)
target_compile_features(draw_cpp PRIVATE cxx_std_17)
target_link_libraries(draw_cpp PRIVATE tachy::tachy)

add_executable(embed_cpp embed.cpp)
target_compile_features(embed_cpp PRIVATE cxx_std_17)
target_link_libraries(embed_cpp PRIVATE tachy::tachy)

add_executable(own_decoder_cpp own_decoder.cpp)
target_compile_features(own_decoder_cpp PRIVATE cxx_std_17)
target_link_libraries(own_decoder_cpp PRIVATE tachy::tachy)

add_executable(own_model_cpp own_model.cpp)
target_compile_features(own_model_cpp PRIVATE cxx_std_17)
target_link_libraries(own_model_cpp PRIVATE tachy::tachy)

add_executable(video_cpp video.cpp)
target_compile_features(video_cpp PRIVATE cxx_std_17)
target_link_libraries(video_cpp PRIVATE tachy::tachy)
