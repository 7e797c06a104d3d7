// Making torch's thread pool survive `fork`.
//
// A child inherits libgomp's record of the pool, but not its threads, and waits for them for ever
// in its first parallel loop. Our kernels use the pool for calls that torch runs on one thread, so
// they could hang a program that finishes on torch. The cure is to end the pool's threads just
// before a fork, which takes about 0.1 ms; parent and child then start new ones as they need them.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <sstream>

namespace symsum::forks {

/// Set if this process may have inherited OpenMP from a parent that had not loaded this layer. The
/// pool may then be lost already, and even to end it would hang.
inline std::atomic<bool> pool_in_doubt = false;

using Pause = int (*)(int);

/// `omp_pause_resource_all` of the OpenMP that torch links, which need not be this compiler's.
inline Pause find_pause() {
  static const Pause pause = [] {
    Dl_info torch{};
    dladdr(reinterpret_cast<void*>(torch_parallel_for), &torch);
    void* library = dlopen(torch.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Pause>(dlsym(library, "omp_pause_resource_all"));
  }();
  return pause;
}

/// Whether this process came from a `fork` with no `exec` after it.
inline bool is_a_fork() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string status, skipped;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The flags are the seventh field after the program's name, which may hold spaces.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

/// Whether it was torch that loaded its OpenMP, and not some library before it.
inline bool torch_loaded_openmp() {
  Dl_info unused;
  link_map* library = nullptr;
  dladdr1(reinterpret_cast<void*>(find_pause()), &unused, reinterpret_cast<void**>(&library),
          RTLD_DL_LINKMAP);
  // Libraries are listed in the order of their loading, each before those that it brought in.
  while (library && !std::strstr(library->l_name, "/libtorch")) library = library->l_prev;
  return library || !find_pause();
}

/// Python can tell whether torch was imported in this process, or in one that it was forked from.
inline void learn_of_torchs_import(bool was_here) {
  pool_in_doubt = !was_here || (pool_in_doubt && !torch_loaded_openmp());
}

inline void prepare() {
  constexpr int kKeepSettings = 1;
  if (!pool_in_doubt && find_pause()) find_pause()(kKeepSettings);
}

inline void install() {
  pool_in_doubt = is_a_fork();
  pthread_atfork(prepare, nullptr, nullptr);
}

}  // namespace symsum::forks
