// Torch's view of the memory pool, which is `src/memory`.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <limits>

#include "caller.h"
#include "private.h"

namespace symsum::memory {

inline constexpr size_t kNothing = std::numeric_limits<size_t>::max();
/// From this size, glibc gives every block a new mapping.
inline constexpr size_t kAlwaysMapped = 32 << 20;

/// A block from the pool, or null.
inline void* from_pool(size_t bytes) {
  // Programs rely on a large `torch.empty` to be zeros that take no memory, as it is with glibc. So
  // does torch's own fused SGD.
  const bool fresh = bytes >= kAlwaysMapped && !caller::is_a_kernel();
  bool needs_purpose = false;
  void* data = symsum_memory_allocate(bytes, fresh, &needs_purpose);
  if (needs_purpose) symsum_memory_declare(data, bytes >= kAlwaysMapped || caller::is_a_kernel());
  return data;
}

/// Takes blocks of `least` bytes and more from the pool, and the rest from torch's own allocator.
class Allocator final : public c10::Allocator {
 public:
  explicit Allocator(size_t least) : least(least) {}

  std::atomic<size_t> least;

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes >= least.load(std::memory_order_relaxed)) {
      if (void* data = from_pool(bytes)) {
        c10::profiledCPUMemoryReporter().New(data, bytes);
        return {data, data, release, c10::Device(c10::kCPU)};
      }
    }
    try {
      return torchs_.allocate(bytes);
    } catch (const c10::Error&) {
      symsum_memory_release();
      return torchs_.allocate(bytes);
    }
  }

  /// oneDNN frees through whichever allocator is current, so this gets torch's pointers too.
  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    // The profiler must hear of it before another thread can be given the address.
    c10::profiledCPUMemoryReporter().Delete(data);
    if (!symsum_memory_free(data)) c10::free_cpu(data);
  }

  c10::Allocator& torchs_ = *c10::GetDefaultCPUAllocator();
};

/// What the switch installs. Storages point to their allocator, so it is never destroyed.
inline Allocator& for_torch() {
  static Allocator& allocator = *new Allocator(kNothing);
  return allocator;
}

/// Whether torch's allocator is in use, and is glibc's. On other processors it has mimalloc.
inline bool may_replace_torchs() {
#ifdef __x86_64__
  return c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator();
#else
  return false;
#endif
}

/// Turns the pool on or off for all of torch's CPU tensors. To replace torch's allocator is not
/// thread-safe, so that is done once, and never undone. Another library's stays in place.
inline void use_pool(bool wanted) {
  // Under this, glibc's heap keeps its pages.
  constexpr size_t kLeast = 64 << 10;
  if (wanted && may_replace_torchs()) c10::SetCPUAllocator(&for_torch());
  const bool on = wanted && c10::GetCPUAllocator() == &for_torch();
  for_torch().least = on ? kLeast : kNothing;
  symsum_memory_keep(on);
}

/// The allocator for the results of our own operators. With the pool off, it still gives huge pages
/// to those for which glibc would map fresh memory in any case.
inline c10::Allocator* for_results() {
  static Allocator& allocator = *new Allocator(kAlwaysMapped);
  c10::Allocator* current = c10::GetCPUAllocator();
  const bool is_idle = current == &for_torch() && for_torch().least == kNothing;
  return is_idle || may_replace_torchs() ? &allocator : current;
}

}  // namespace symsum::memory
