// The whole layer as one translation unit: torch's headers take most of the time to compile, and
// this way they are read once.
#include <symsum/ops.h>

#include "ops/activation.cpp"
#include "ops/info.cpp"
#include "ops/paired.cpp"
#include "ops/reduce.cpp"
#include "ops/search.cpp"
#include "ops/where.cpp"
#include "support/abi.cpp"
#include "support/autograd.cpp"
#include "switch/control.cpp"

// To define an operator twice would abort the process, so a second copy of the layer, such as the
// C++ package's beside the Python package's, calls the operators of the first.
TORCH_LIBRARY_FRAGMENT(symsum, library) {
  using namespace symsum;
  if (c10::Dispatcher::singleton().findSchema({"symsum::symsum", ""})) return;
  // An exception here would abort the process too.
  if (symsum_abi_version() < SYMSUM_ABI_VERSION) {
    TORCH_WARN("symsum: this layer needs version ", SYMSUM_ABI_VERSION,
               " of the kernels' C ABI, but was linked with ", symsum_abi_version(),
               ". Rebuild both.");
    return;
  }
  // Before a fork, handlers run in the reverse of this order: threads end, and then locks are
  // taken.
  symsum_memory_guard_forks();
  caller::guard_forks();
  for (const auto define : {activation::define, info::define, paired::define, reduce::define,
                            search::define, selection::define, overrides::define}) {
    define(library);
  }
  symsum_set_interrupt(interrupt::poll);
  forks::install();
}

bool symsum::detail::registered() { return true; }
