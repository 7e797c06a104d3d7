// What the Python package and the layer tell each other about the process.
#include <dlfcn.h>

#include "../support/abi.h"
#include "../support/dispatch.h"
#include "../support/fork.h"

namespace symsum::info {

std::string simd_level() {
  char name[16];
  abi::check("symsum", symsum_simd_level(name));
  return name;
}

/// The file that this code is in.
std::string layer_file() {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(layer_file), &found);
  return found.dli_fname ? found.dli_fname : "";
}

void define(torch::Library& library) {
  library.def("_simd_level() -> str", simd_level);
  library.def("_layer_file() -> str", layer_file);
  library.def("_torch_was_imported(bool here) -> ()", forks::learn_of_torchs_import);
}

}  // namespace symsum::info
