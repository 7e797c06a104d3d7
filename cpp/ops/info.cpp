// What `python -m symsum info` asks of the kernels.
#include "../support/abi.h"
#include "../support/dispatch.h"

namespace symsum::info {

std::string simd_level() {
  char name[16];
  abi::check("symsum", symsum_simd_level(name));
  return name;
}

TORCH_LIBRARY_FRAGMENT(symsum, library) { library.def("_simd_level() -> str", simd_level); }

}  // namespace symsum::info
