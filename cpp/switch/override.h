// The kernel that stands in for torch's: it offers each call to an override, and hands on to torch
// whatever that declines.
#pragma once

#include <atomic>
#include <functional>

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

/// An op under the switch.
struct Row {
  std::string name;
  /// The fewest elements on which any call of ours was measured to win.
  int64_t threshold;
  std::function<void(torch::Library&)> install;
  std::atomic<bool> skipped = false;
  std::atomic<int64_t> taken = 0;
  Record record;
};

/// Whether the kernels can take a tensor for what its memory says: not negated, named, wrapped or
/// all zeros by a flag, nor of a rank near the limits of torch's own kernels.
inline bool is_usual(const Tensor& x) {
  constexpr c10::DispatchKeySet usual(
      {Key::CPU, Key::AutogradCPU, Key::ADInplaceOrView, Key::AutocastCPU});
  return (x.key_set() | usual) == usual && x.defined() && x.dim() <= 16;
}
inline bool is_usual(const auto&) { return true; }

inline bool shares_storage(const Tensor& out, const Tensor& x) { return out.is_alias_of(x); }
inline bool shares_storage(const Tensor&, const auto&) { return false; }

/// `torch.set_flush_denormal` sets one thread, and torch's result then depends on which does what.
inline bool subnormals_are_flushed() {
  const volatile float subnormal = std::numeric_limits<float>::denorm_min();
  return subnormal == 0;
}

/// An ATen overload, and torch's CPU kernel for it.
template <class Function>
struct Kernel {
  const char* overload = nullptr;
  Function* torch = nullptr;
};

template <auto ours>
class Override;

template <class... Args, Outcome (*ours)(Attempt&, Args...)>
class Override<ours> {
 public:
  using Plain = Kernel<Tensor(Args...)>;
  using Out = Kernel<Tensor&(Args..., Tensor&)>;

  static Row* row(const char* name, int64_t threshold, Plain plain, Out out = {}) {
    plain_ = plain, out_ = out;
    // Never freed: other threads may run ops while the process exits.
    return row_ = new Row{name, threshold, install};
  }

 private:
  /// Registering writes a table that other threads may be reading. That is harmless only because
  /// neither torch's kernels nor these have any state, so that a torn entry is still a whole one.
  static void install(torch::Library& library) {
    if (is_torchs(plain_.overload)) library.impl(plain_.overload, TORCH_FN(plain));
    if (out_.overload && is_torchs(out_.overload)) library.impl(out_.overload, TORCH_FN(out));
  }

  /// An op that another library has overridden stays that library's.
  static bool is_torchs(const std::string& overload) {
    const auto op = c10::Dispatcher::singleton().findOp(torch::jit::parseName("aten::" + overload));
    return op && op->dumpState().find("\nCPU (inactive)") == std::string::npos;
  }

  static Tensor plain(Args... args) { return run(nullptr, args...); }

  static Tensor& out(Args... args, Tensor& out) {
    run(&out, args...);
    return out;
  }

  static Tensor theirs(Tensor* out, Args... args) {
    return out ? out_.torch(args..., *out) : plain_.torch(args...);
  }

  static Tensor run(Tensor* out, Args... args) {
    if (!(enabled || comparing) || inside) return theirs(out, args...);
    const Raised nested(inside);
    if (comparing) return compare(out, args...);
    Outcome outcome = offer(out, out, args...);
    return outcome.declined ? theirs(out, args...) : std::move(outcome.result);
  }

  /// Lets the override write to `target` what the call asks for in `out`.
  static Outcome offer(const Tensor* out, const Tensor* target, Args... args) {
    if (row_->skipped) return Declined{"skipped"};
    if (!(is_usual(args) && ...) || (out && !is_usual(*out))) return kUnusual;
    if (out && (!out->is_non_overlapping_and_dense() || (shares_storage(*out, args) || ...))) {
      return kOut;
    }
    if (subnormals_are_flushed()) return kFlushed;
    const int64_t fixed = min_elements;
    Attempt attempt(fixed < 0 ? row_->threshold : fixed, fixed >= 0, target);
    try {
      const Raised muted(interrupt::muted);
      Outcome outcome = ours(attempt, args...);
      if (!outcome.declined) row_->taken.fetch_add(1, std::memory_order_relaxed);
      return outcome;
    } catch (const std::exception&) {
      if (attempt.failed_to_resize()) throw;
      return kRefused;
    }
  }

  /// Runs both kernels, and returns torch's result. Ours goes first, so it meets the cache as it
  /// would under the switch, and torch's can only gain.
  static Tensor compare(Tensor* out, Args... args) {
    Stopwatch whole;
    Comparison call;
    const Outcome outcome = [&] {
      const Silence silence;
      const Tensor spare = out ? stand_in(*out) : Tensor();
      Stopwatch watch;
      Outcome outcome = offer(out, out ? &spare : nullptr, args...);
      call.our_seconds = watch.lap();
      return outcome;
    }();
    call.added_seconds = whole.lap();
    if (outcome.declined) {
      row_->record.decline(outcome.declined);
      return theirs(out, args...);
    }
    Tensor result = theirs(out, args...);
    call.torch_seconds = whole.lap();

    try {
      const at::AutoDispatchBelowADInplaceOrView untracked;
      const Silence silence;
      call.difference = distance(outcome.result, result);
      if (call.difference > 0 && result.is_floating_point() && result.dtype() != at::kDouble) {
        const Tensor truth = plain_.torch(in_float64(args)...);
        std::tie(call.our_error, call.torch_error) =
            std::pair(distance(outcome.result, truth), distance(result, truth));
      }
    } catch (const c10::Error&) {
      // The float64 copies may not fit in memory, which is no reason to stop the program.
    }
    call.added_seconds += whole.lap();
    row_->record.add(call);
    return result;
  }

  /// A tensor laid out as `out`, whose pages are as ready to be written.
  static Tensor stand_in(const Tensor& out) {
    return Tensor(at::detail::empty_strided_cpu(out.sizes(), out.strides(), out.scalar_type()))
        .zero_();
  }

  static inline Plain plain_;
  static inline Out out_;
  static inline Row* row_;
};

}  // namespace symsum::overrides
