# Defines symsum::symsum, which brings libtorch with it.
include(${CMAKE_CURRENT_LIST_DIR}/symsumTorch.cmake)
if(TARGET symsum::libtorch)
  include(${CMAKE_CURRENT_LIST_DIR}/symsumTargets.cmake)
else()
  set(symsum_FOUND FALSE)
  set(symsum_NOT_FOUND_MESSAGE ${SYMSUM_NO_TORCH})
endif()
