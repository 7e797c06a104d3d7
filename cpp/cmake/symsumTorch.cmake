# Defines symsum::libtorch: torch's headers and CPU libraries. `find_package(Torch)` is no use here,
# since on a CUDA build of torch it fails without a CUDA toolkit.
find_path(SYMSUM_TORCH_INCLUDE ATen/ATen.h)
find_library(SYMSUM_TORCH_CPU torch_cpu)
find_library(SYMSUM_C10 c10)
set(SYMSUM_NO_TORCH
  "libtorch was not found: add the folder that holds its include/ and lib/ to CMAKE_PREFIX_PATH.")

if(SYMSUM_TORCH_INCLUDE AND SYMSUM_TORCH_CPU AND SYMSUM_C10 AND NOT TARGET symsum::libtorch)
  add_library(symsum::libtorch INTERFACE IMPORTED)
  target_include_directories(symsum::libtorch INTERFACE
    ${SYMSUM_TORCH_INCLUDE} ${SYMSUM_TORCH_INCLUDE}/torch/csrc/api/include)
  target_link_libraries(symsum::libtorch INTERFACE ${SYMSUM_TORCH_CPU} ${SYMSUM_C10})
  target_compile_features(symsum::libtorch INTERFACE cxx_std_20)
endif()
