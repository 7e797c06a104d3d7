// Letting Python's signal handlers, such as that of Ctrl-C, run during a long call.
//
// The layer links no Python. The package defines an operator whose kernel is an empty Python
// function: to call it is to run the pending handlers, and what they raise comes back as a C++
// exception, which torch turns into the same Python one.
#pragma once

#include <ATen/Parallel.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <exception>

#include "dispatch.h"

namespace symsum::interrupt {

/// Taking the GIL can mean a wait of 5 ms, so it is taken no more often than this.
inline constexpr std::chrono::milliseconds kPeriod{50};

/// What a handler raised during this thread's call.
inline thread_local std::exception_ptr raised;

/// Set while this thread stands in for a kernel of torch's, whose caller expects no Python to run.
inline thread_local bool muted = false;

/// For `symsum_set_interrupt`.
inline int poll() noexcept {
  // Inside another's parallel loop, torch forbids much of what a handler may do.
  if (muted || at::in_parallel_region()) return 0;
  // Python runs handlers on the main thread alone.
  if (syscall(SYS_gettid) != getpid()) return 0;
  static std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  if (now - last < kPeriod) return 0;
  last = now;
  try {
    if (const auto op = c10::Dispatcher::singleton().findOp({"symsum::_handle_signals", ""})) {
      // A handler's own operators must get autograd, though this call is below it.
      const c10::impl::ForceDispatchKeyGuard afresh(c10::default_included_set,
                                                    c10::default_excluded_set);
      torch::jit::Stack stack;
      op->callBoxed(stack);
    }
    return 0;
  } catch (...) {
    raised = std::current_exception();
    return 1;
  }
}

[[noreturn]] inline void rethrow() { std::rethrow_exception(std::exchange(raised, nullptr)); }

}  // namespace symsum::interrupt
