cmake_minimum_required(VERSION 3.18)
project(cuzk LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
option(CUZK_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(CUZK_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# These folders install inside the package. An archive of the source may have lost their links.
foreach(folder flows tasks storage migrations)
  if(NOT IS_DIRECTORY ${PROJECT_SOURCE_DIR}/cuzk/${folder})
    file(CREATE_LINK ../${folder} ${PROJECT_SOURCE_DIR}/cuzk/${folder} SYMBOLIC)
  endif()
endforeach()

# <package>/_<name>.cpp becomes the extension module <package>._<name>.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} cuzk/_*.cpp)
foreach(source ${modules})
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(package ${source} DIRECTORY)
  nanobind_add_module(${name} NOMINSIZE ${source})
  target_include_directories(${name} PRIVATE cuzk/backends/kernels)
  target_compile_options(${name} PRIVATE -Wall -Wno-unknown-pragmas -fno-strict-aliasing)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION ${package})
endforeach()

# Kernels for AVX-512, chosen at run time. They compile to nothing for other architectures.
file(GLOB vector_kernels CONFIGURE_DEPENDS cuzk/backends/kernels/ifma/*.cpp)
target_sources(_cpu PRIVATE ${vector_kernels})
set_source_files_properties(${vector_kernels} PROPERTIES COMPILE_OPTIONS -Wno-psabi)
