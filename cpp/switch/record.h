// What `python -m symsum compare` keeps about each op, and how it measures two results.
#pragma once

#include <ATen/core/Dict.h>

#include <chrono>
#include <map>
#include <mutex>

#include "attempt.h"

namespace symsum::overrides {

class Stopwatch {
 public:
  /// Seconds since the last lap.
  double lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// The largest difference between two tensors. NaN equals NaN, and is infinitely far from a number.
inline double distance(const Tensor& a, const Tensor& b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (a.sizes() != b.sizes()) return kInfinity;
  const at::ScalarType wide = a.is_floating_point() ? at::kDouble : at::kLong;
  if (a.dtype() == b.dtype() && a.equal(b)) return 0;
  const Tensor same = a.eq(b).logical_or_(a.isnan().logical_and_(b.isnan()));
  const Tensor gaps = a.to(wide).sub(b.to(wide)).masked_fill_(same, 0).to(at::kDouble);
  return gaps.abs_().nan_to_num_(kInfinity, kInfinity).max().item<double>();
}

inline double distance(const Results& a, const Results& b) {
  double most = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].defined() && b[i].defined()) most = std::max(most, distance(a[i], b[i]));
  }
  return most;
}

inline bool is_narrow_float(const Tensor& x) {
  return x.defined() && x.is_floating_point() && x.dtype() != at::kDouble;
}

/// An argument as it would be, had the program been written in float64.
[[gnu::noinline]] inline Tensor in_float64(const Tensor& x) {
  return x.defined() && x.is_floating_point() ? x.to(at::kDouble, false, /*copy=*/true) : x;
}
inline auto in_float64(const std::optional<Tensor>& x) {
  return x ? std::optional(in_float64(*x)) : x;
}
inline auto in_float64(std::optional<at::ScalarType>) { return std::optional(at::kDouble); }
inline auto in_float64(const auto& other) { return other; }

/// One call that both kernels ran.
struct Comparison {
  double torch_seconds = 0, our_seconds = 0;
  /// All that the program would not have spent by itself.
  double added_seconds = 0;
  double difference = 0;
  /// Each kernel's distance from the float64 answer, if their results differ.
  double torch_error = 0, our_error = 0;
};

class Record {
 public:
  /// Figures by name, and the number of calls declined for each reason.
  using Report = std::tuple<c10::Dict<std::string, double>, c10::Dict<std::string, int64_t>>;

  void add(const Comparison& call) {
    const std::lock_guard lock(mutex_);
    figures_["taken"] += 1;
    figures_["torch_seconds"] += call.torch_seconds;
    figures_["our_seconds"] += call.our_seconds;
    figures_["added_seconds"] += call.added_seconds;
    figures_["difference"] = std::max(figures_["difference"], call.difference);
    figures_["ours_nearer"] += call.our_error < call.torch_error;
    figures_["torch_nearer"] += call.torch_error < call.our_error;
  }

  void decline(std::string_view why) {
    const std::lock_guard lock(mutex_);
    ++declined_[why];
  }

  /// All that was recorded since the last time.
  Report take() {
    const std::lock_guard lock(mutex_);
    Report report;
    auto& [figures, declined] = report;
    for (const auto& [name, value] : std::exchange(figures_, {}))
      figures.insert(std::string(name), value);
    for (const auto& [why, calls] : std::exchange(declined_, {}))
      declined.insert(std::string(why), calls);
    return report;
  }

 private:
  std::mutex mutex_;
  std::map<std::string_view, double> figures_;
  std::map<std::string_view, int64_t> declined_;
};

}  // namespace symsum::overrides
