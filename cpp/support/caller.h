// Who is asking the allocator for memory: the program, or a kernel of torch's.
//
// Both go through the same `empty` ops, and the dispatcher keeps no record of how deep a call lies.
// Only the stack tells them apart. Reading it takes some microseconds, so ask only for a large
// block.
#pragma once

#include <ATen/native/Resize.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/empty_like_ops.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_permuted_ops.h>
#include <ATen/ops/empty_strided_native.h>
#include <ATen/ops/empty_strided_ops.h>
#include <ATen/ops/new_empty_native.h>
#include <ATen/ops/new_empty_ops.h>
#include <ATen/ops/new_empty_strided_native.h>
#include <ATen/ops/new_empty_strided_ops.h>
#include <ATen/ops/resize_as_ops.h>
#include <ATen/ops/resize_ops.h>
#include <link.h>
#include <pthread.h>
#include <unwind.h>

#include <mutex>

namespace symsum::caller {

template <auto... functions>
bool is_one_of(uintptr_t address) {
  return ((address == reinterpret_cast<uintptr_t>(functions)) || ...);
}

/// Whether a function is where C++ calls an op that leaves memory unwritten.
inline bool is_entry_of_empty(uintptr_t function) {
  using namespace at::_ops;
  return is_one_of<&empty_memory_format::call, &empty_strided::call, &empty_like::call,
                   &empty_permuted::call, &new_empty::call, &new_empty_strided::call,
                   &empty_out::call, &resize_::call, &resize_as_::call,
                   &at::native::resize_bytes_cpu, &at::native::resize_bytes_nocuda>(function);
}

/// Whether it is the kernel of one, which TorchScript and `torch.ops` reach by another way.
inline bool is_kernel_of_empty(uintptr_t function) {
  using namespace at::native;
  return is_one_of<&empty_cpu, &empty_strided_cpu, &empty_like, &new_empty_symint,
                   &new_empty_strided_symint>(function);
}

/// Whether an address lies in the code of libtorch_cpu.
inline bool is_torchs(uintptr_t address) {
  static const auto code = [] {
    std::pair<uintptr_t, uintptr_t> found;
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* to) {
          const auto known = reinterpret_cast<uintptr_t>(&at::native::empty_cpu);
          for (const auto& segment : c10::ArrayRef(library->dlpi_phdr, library->dlpi_phnum)) {
            const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
            if (known - start < segment.p_memsz) {
              *static_cast<decltype(found)*>(to) = {start, segment.p_memsz};
            }
          }
          return 0;
        },
        &found);
    return found;
  }();
  return address - code.first < code.second;
}

/// Held while the stack is read, and across a fork. An older libgcc takes the loader's lock to read
/// it, which a child must not inherit held.
inline std::mutex& walk_mutex = *new std::mutex;

inline void guard_forks() {
  const auto unlock = [] { walk_mutex.unlock(); };
  pthread_atfork([] { walk_mutex.lock(); }, unlock, unlock);
}

/// Whether the memory is for the result of a kernel. If not, the program itself has called `empty`
/// or one of its kin, or is making a bare storage.
[[gnu::noinline]] inline bool is_a_kernel() {
  // The walk goes outwards through torch's frames, and ends at the first that is not torch's.
  struct Walk {
    /// The allocator's own frames come first, and are never more than this.
    int frames_to_find_torch = 8;
    bool in_torch = false, in_empty = false, after_entry = false;
  } walk;
  const std::lock_guard lock(walk_mutex);
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* state) {
        Walk& walk = *static_cast<Walk*>(state);
        const uintptr_t function = _Unwind_GetRegionStart(frame);
        if (!is_torchs(function)) {
          const bool goes_on = !walk.in_torch && --walk.frames_to_find_torch > 0;
          return goes_on ? _URC_NO_REASON : _URC_END_OF_STACK;
        }
        // Whatever in torch calls the entry of an `empty` is itself one, or else will fill it.
        if (walk.after_entry) walk.in_empty = false;
        walk.in_torch = true;
        walk.after_entry = is_entry_of_empty(function);
        walk.in_empty |= walk.after_entry || is_kernel_of_empty(function);
        return _URC_NO_REASON;
      },
      &walk);
  return walk.in_torch && !walk.in_empty;
}

}  // namespace symsum::caller
