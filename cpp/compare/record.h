// Running a call on both kernels, and what `compare` keeps about each op.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Dict.h>
#include <ATen/ops/copy_native.h>

#include "distance.h"
#include "profile.h"

namespace symsum::compare {

/// Makes a copy to write in place of a tensor that the program owns.
using StandIn = c10::function_ref<Tensor(const Tensor&)>;

class Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

/// Our kernel's results, or why it declined.
struct Trial {
  Results results;
  std::string declined;
};

class Record {
 public:
  /// Figures by name, and the number of calls declined for each reason.
  using Report = std::tuple<c10::Dict<std::string, double>, c10::Dict<std::string, int64_t>>;

  /// Runs both kernels and returns torch's results, unless ours declines. Ours goes first, so it
  /// meets the cache as it would under the switch, and torch's can only gain. With `open_ties`,
  /// a second result of indices does not count, since equal values may come in any order.
  [[gnu::cold]] std::optional<Results> run(c10::function_ref<Trial(StandIn)> ours,
                                           c10::function_ref<Results(Widen)> theirs, bool in_place,
                                           bool open_ties) {
    const at::DisableRecordFunctionGuard unprofiled;
    Frame unwatched, &frame = Frame::current ? *Frame::current : unwatched;
    const Cost start = Cost::now();
    double copying = 0;
    const Trial trial = [&] {
      const Silence silence;
      return ours([&](const Tensor& x) {
        const Cost before = Cost::now(false);
        const Tensor copy = at::detail::empty_strided_cpu(x.sizes(), x.strides(), x.scalar_type());
        at::native::copy_(const_cast<Tensor&>(copy), x);
        copying += (Cost::now(false) - before).seconds;
        return copy;
      });
    }();
    const Cost between = Cost::now();
    if (!trial.declined.empty()) {
      frame.added = frame.added + (between - start), frame.declined = trial.declined;
      const std::lock_guard lock(mutex_);
      ++declined_[trial.declined];
      return std::nullopt;
    }
    const Results results = theirs({});
    const Cost torchs = Cost::now() - between;
    Results counted = trial.results;
    if (open_ties && counted[1].defined() && counted[1].dtype() == at::kLong) counted[1].reset();
    const Accuracy accuracy = measure(counted, results, theirs, in_place);
    frame.added = frame.added + (Cost::now() - start - torchs);
    frame.taken = true;

    const std::lock_guard lock(mutex_);
    figures_["taken"] += 1;
    figures_["torch_seconds"] += torchs.seconds;
    figures_["our_seconds"] += (between - start).seconds - copying;
    figures_["difference"] = std::max(figures_["difference"], accuracy.difference);
    figures_["ours_nearer"] += accuracy.our_error < accuracy.torch_error;
    figures_["torch_nearer"] += accuracy.torch_error < accuracy.our_error;
    figures_["disagreeing"] += accuracy.disagrees;
    return results;
  }

  /// All that was recorded since the last time.
  Report take() {
    const std::lock_guard lock(mutex_);
    Report report;
    auto& [figures, declined] = report;
    for (const auto& [name, value] : std::exchange(figures_, {})) figures.insert(name, value);
    for (const auto& [why, calls] : std::exchange(declined_, {})) declined.insert(why, calls);
    return report;
  }

 private:
  struct Accuracy {
    double difference = 0;
    /// Each kernel's distance from the float64 answer, if their results differ.
    double torch_error = 0, our_error = 0;
    /// Whether they differ by more than rounding, and ours is not the nearer.
    bool disagrees = false;
  };

  static Accuracy measure(const Results& ours, const Results& torchs,
                          c10::function_ref<Results(Widen)> theirs, bool in_place) {
    Accuracy found;
    try {
      const at::AutoDispatchBelowADInplaceOrView untracked;
      const Silence silence;
      found.difference = distance(ours, torchs);
      if (found.difference == 0) return found;
      if (!in_place && std::ranges::any_of(torchs, is_narrow_float)) {
        const Results truth = theirs(at::kDouble);
        found.our_error = distance(ours, truth), found.torch_error = distance(torchs, truth);
      }
      found.disagrees =
          found.difference > rounding(torchs) && !(found.our_error < found.torch_error);
    } catch (const c10::Error&) {
      // The float64 copies may not fit in memory, which is no reason to stop the program.
    }
    return found;
  }

  std::mutex mutex_;
  std::map<std::string, double> figures_;
  std::map<std::string, int64_t> declined_;
};

}  // namespace symsum::compare
