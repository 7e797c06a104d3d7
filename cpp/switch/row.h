// An op under the switch, and how a call of it is offered, or compared. Nothing here depends on the
// op's signature, so it is compiled once.
#pragma once

#include <ATen/ops/copy_native.h>

#include <atomic>

#include "../support/interrupt.h"
#include "record.h"

namespace symsum::overrides {

/// The settings are atomics with no lock, which a forked child could inherit held.
inline std::atomic<bool> enabled = false, comparing = false;
/// Negative unless the user has set it.
inline std::atomic<int64_t> min_elements = -1;

/// Set inside any override's call. Torch's kernels call other ops, as `mean` does `sum`, and a
/// call that is skipped or declined must give torch's own bits.
inline thread_local bool inside = false;

/// Sets a flag until the end of a scope.
class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag), before_(std::exchange(flag, true)) {}
  ~Raised() { flag_ = before_; }

 private:
  bool& flag_;
  bool before_;
};

class Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

/// `torch.set_flush_denormal` sets one thread, and torch's result then depends on which does what.
inline bool subnormals_are_flushed() {
  const volatile float subnormal = std::numeric_limits<float>::denorm_min();
  return subnormal == 0;
}

/// A call, with its types erased.
struct Call {
  /// For each argument, the tensor, or null if it is none. One that is written comes first.
  c10::ArrayRef<const Tensor*> tensors;
  bool in_place;
  const Tensor* out;
  c10::function_ref<Outcome(Attempt&)> ours;
  /// Torch's kernel; with `true`, on float64 copies of the arguments.
  c10::function_ref<Results(bool)> theirs;
};

class Row;
/// Registers one overload, for a row.
using Install = void (*)(Row&, torch::Library&);

class Row {
 public:
  /// `threshold` is the fewest elements on which any call of ours was measured to win.
  [[gnu::noinline]] Row(const char* name, int64_t threshold,
                        std::initializer_list<Install> overloads)
      : name(name), threshold(threshold), overloads(overloads) {}

  const std::string name;
  const int64_t threshold;
  const std::vector<Install> overloads;
  std::atomic<bool> skipped = false;
  std::atomic<int64_t> taken = 0;
  Record record;

  [[gnu::noinline]] Results serve(const Call& call) {
    const Raised nested(inside);
    Outcome outcome = comparing ? compare(call) : offer(call, nullptr);
    if (!outcome.declined.why) return std::move(outcome.results);
    inside = !outcome.declined.open;
    return call.theirs(false);
  }

 private:
  Outcome offer(const Call& call, StandIn stand_in) {
    if (skipped) return Declined{"skipped"};
    const Tensor* written = call.in_place ? call.tensors[0] : call.out;
    if (written && !is_usual(*written)) return kUnusual;
    for (const Tensor* x : call.tensors.slice(call.in_place)) {
      if (x && !is_usual(*x)) return kUnusual;
      if (x && written && written->is_alias_of(*x)) return kOut;
    }
    if (call.out && !call.out->is_non_overlapping_and_dense()) return kOut;
    if (subnormals_are_flushed()) return kFlushed;
    const int64_t fixed = min_elements;
    Attempt attempt(fixed < 0 ? threshold : fixed, fixed >= 0, call.out, stand_in);
    try {
      const Raised muted(interrupt::muted);
      Outcome outcome = call.ours(attempt);
      if (!outcome.declined.why) taken.fetch_add(1, std::memory_order_relaxed);
      return outcome;
    } catch (const std::exception&) {
      if (attempt.failed_to_resize() && !stand_in) throw;
      return kRefused;
    }
  }

  /// Runs both kernels, and returns torch's result. Ours goes first, so it meets the cache as it
  /// would under the switch, and torch's can only gain.
  [[gnu::cold]] Outcome compare(const Call& call) {
    Stopwatch whole;
    Comparison both;
    const Outcome ours = [&] {
      const Silence silence;
      return offer(call, [&](const Tensor& x) {
        Stopwatch copying;
        const Tensor copy = at::detail::empty_strided_cpu(x.sizes(), x.strides(), x.scalar_type());
        at::native::copy_(const_cast<Tensor&>(copy), x);
        both.our_seconds -= copying.lap();
        return copy;
      });
    }();
    both.our_seconds += both.added_seconds = whole.lap();
    if (ours.declined.why) {
      record.decline(ours.declined.why);
      return ours;
    }
    const Results theirs = call.theirs(false);
    both.torch_seconds = whole.lap();

    try {
      const at::AutoDispatchBelowADInplaceOrView untracked;
      const Silence silence;
      both.difference = distance(ours.results, theirs);
      if (both.difference > 0 && !call.in_place && std::ranges::any_of(theirs, is_narrow_float)) {
        const Results truth = call.theirs(true);
        std::tie(both.our_error, both.torch_error) =
            std::pair(distance(ours.results, truth), distance(theirs, truth));
      }
    } catch (const c10::Error&) {
      // The float64 copies may not fit in memory, which is no reason to stop the program.
    }
    both.added_seconds += whole.lap();
    record.add(both);
    return {theirs[0], theirs[1], theirs[2]};
  }
};

}  // namespace symsum::overrides
