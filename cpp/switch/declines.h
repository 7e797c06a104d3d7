// Remembering the shapes of calls that were declined. A program repeats its calls, and to describe
// a small one to an override, only to be declined again, would add a fifth to its time.
#pragma once

#include <ATen/Parallel.h>

#include <bit>

#include "offer.h"

namespace symsum::overrides {

/// A hash of all about a call but the values in its tensors.
class Fingerprint {
 public:
  explicit Fingerprint(const Target& target) : value_(reinterpret_cast<uintptr_t>(&target)) {
    mix(at::get_num_threads() << 2 | winograd << 1 | at::globalContext().userEnabledMkldnn());
    add(c10::get_default_dtype_as_scalartype());
  }

  /// Whether this thread's last call like this one was declined for good.
  bool was_declined() const { return is_whole_ && slot() == value_; }

  void remember() const {
    if (is_whole_) slot() = value_;
  }

  template <class Value>
  void add(const Value& value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      mix(static_cast<uint64_t>(value));
    } else {
      is_whole_ = false;
    }
  }

  template <class Value>
  void add(const std::optional<Value>& value) {
    value ? add(*value) : mix(kAbsent);
  }

  template <size_t size>
  void add(const std::array<bool, size>& all) {
    for (bool each : all) mix(each);
  }

  void add(double value) { mix(std::bit_cast<uint64_t>(value)); }
  void add(const c10::SymInt& value) { add(value.maybe_as_int()); }
  void add(c10::SymIntArrayRef all) { add(c10::asIntArrayRefSlowOpt(all)); }
  void add(at::OptionalIntArrayRef all) { all ? add(*all) : mix(kAbsent); }
  void add(at::OptionalSymIntArrayRef all) { all ? add(*all) : mix(kAbsent); }
  /// The overrides that are remembered choose by no number's value.
  void add(const at::Scalar& value) { add(value.isFloatingPoint()); }

  void add(at::IntArrayRef all) {
    for (int64_t each : all) mix(each);
    mix(kAbsent - all.size());
  }

  [[gnu::noinline]] void add(const Tensor& x) {
    if (!x.defined()) return mix(kAbsent);
    is_whole_ = is_whole_ && is_plain(x);
    if (is_whole_) add(x.sizes()), add(x.strides()), add(x.scalar_type());
  }

 private:
  static constexpr uint64_t kAbsent = ~0ull;

  void mix(uint64_t number) { value_ = std::rotl((value_ ^ number) * 0x9e3779b97f4a7c15, 29); }

  uint64_t& slot() const {
    static thread_local std::array<uint64_t, 256> declined{};
    return declined[value_ % declined.size()];
  }

  uint64_t value_;
  bool is_whole_ = true;
};

}  // namespace symsum::overrides
