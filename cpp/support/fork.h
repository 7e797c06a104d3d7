// Making torch's thread pool survive `fork`.
//
// A child inherits libgomp's record of the pool, but not its threads, and waits for them for ever
// in its first parallel loop. Our kernels use the pool for calls that torch runs on one thread, so
// they could hang a program that finishes on torch. The cure is to end the pool's threads just
// before a fork, which takes about 0.1 ms; parent and child then start new ones as they need them.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>

namespace symsum::forks {

/// Set if this process was forked after torch was loaded, but before this layer was. The pool may
/// then be lost already, and even to end it would hang.
inline std::atomic<bool> pool_in_doubt = false;

inline void prepare() {
  // The OpenMP that torch links, which need not be this compiler's.
  static int (*const pause)(int) = [] {
    Dl_info torch{};
    dladdr(reinterpret_cast<void*>(torch_parallel_for), &torch);
    void* library = dlopen(torch.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<int (*)(int)>(dlsym(library, "omp_pause_resource_all"));
  }();
  constexpr int kKeepSettings = 1;
  if (pause && !pool_in_doubt) pause(kKeepSettings);
}

inline void install() { pthread_atfork(prepare, nullptr, nullptr); }

}  // namespace symsum::forks
