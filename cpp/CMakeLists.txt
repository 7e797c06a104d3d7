# Builds and installs the package for `find_package(symsum)`. Put libtorch's folder, or that of the
# `torch` Python package, in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.21)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(symsum VERSION ${version} LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(CMakePackageConfigHelpers)
include(cmake/symsumTorch.cmake)
if(NOT TARGET symsum::libtorch)
  message(FATAL_ERROR "${SYMSUM_NO_TORCH}")
endif()
find_package(Threads REQUIRED)
find_program(CARGO cargo REQUIRED)

cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH crate)
set(kernels ${crate}/target/release/libsymsum.a)
add_custom_target(symsum_kernels
  COMMAND ${CARGO} build --release --locked --lib --target-dir ${crate}/target
  WORKING_DIRECTORY ${crate}
  BYPRODUCTS ${kernels}
  USES_TERMINAL)

add_library(symsum_torch SHARED layer.cpp)
add_dependencies(symsum_torch symsum_kernels)
set_target_properties(symsum_torch PROPERTIES
  EXPORT_NAME symsum CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(symsum_torch PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(symsum_torch
  PUBLIC symsum::libtorch PRIVATE ${kernels} Threads::Threads ${CMAKE_DL_LIBS})
# Only the C++ functions are exported: none of the Rust library's symbols.
target_link_options(symsum_torch PRIVATE LINKER:--exclude-libs,ALL,--gc-sections)

set(package lib/cmake/symsum)
write_basic_package_version_file(symsumConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS symsum_torch EXPORT symsumTargets DESTINATION lib)
install(EXPORT symsumTargets NAMESPACE symsum:: DESTINATION ${package})
install(FILES ${kernels} DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(FILES cmake/symsumConfig.cmake cmake/symsumTorch.cmake
  ${PROJECT_BINARY_DIR}/symsumConfigVersion.cmake DESTINATION ${package})
