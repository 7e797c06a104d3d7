// How a call's operands lie in memory, which decides whose kernel is the faster.
#pragma once

#include "../support/reduction.h"
#include "attempt.h"

namespace symsum::overrides {

/// A reduction's axes as they lie in memory.
struct Pattern {
  /// Neighbours that are all reduced or all kept, and that step evenly.
  struct Run {
    int64_t size, stride, axis;
    bool reduced;
  };
  /// From the innermost out, without those that are broadcast.
  c10::SmallVector<Run, 8> runs;
  int64_t repeats = 1, terms = 1, reduced_runs = 0;
  /// Whether the results come in another order than row-major.
  bool permuted = false;

  Pattern(const Tensor& x, const reduce::Reduced& reduced) {
    c10::SmallVector<Run, 8> axes;
    for (int64_t axis = x.dim() - 1; axis >= 0; --axis) {
      const Run run{x.sizes()[axis], x.strides()[axis], axis, reduced[axis]};
      if (run.stride == 0) repeats *= run.size;
      if (run.stride > 0 && run.size > 1) axes.push_back(run);
    }
    std::ranges::sort(axes, {}, &Run::stride);
    int64_t last_kept = x.dim();
    for (const Run& run : axes) {
      if (run.reduced) terms *= run.size;
      if (!run.reduced) permuted |= std::exchange(last_kept, run.axis) < run.axis;
      if (!runs.empty() && runs.back().reduced == run.reduced && follows(runs.back(), run)) {
        runs.back().size *= run.size;
      } else {
        runs.push_back(run);
        reduced_runs += run.reduced;
      }
    }
  }

  static bool follows(const Run& inner, const Run& outer) {
    return inner.stride * inner.size == outer.stride;
  }

  /// Along one long axis, torch's cascade of sums has up to a third less rounding error than ours,
  /// which shows in a float32 or float64 result.
  bool is_as_accurate(at::ScalarType to) const {
    return terms <= 64 || reduced_runs > 1 || (to != at::kFloat && to != at::kDouble);
  }

  /// Whether its two innermost runs are too short between them to fill a few vectors.
  bool is_cramped() const { return runs.size() > 2 && runs[0].size * runs[1].size < 128; }

  /// Whether gaps between kept axes cut it into patches that are too small to repay setting up.
  bool is_shredded() const {
    int64_t patch = terms, room = runs.empty() || runs[0].reduced ? 1 : 2;
    for (const Run& run : runs) {
      if (run.reduced) continue;
      if (room-- == 0) return patch < 1024;
      patch *= run.size;
    }
    return false;
  }
};

/// The innermost loop of an elementwise op on two operands, in the memory order of the first that
/// is not broadcast.
struct InnerLoop {
  /// Each one's stride along it.
  int64_t steps[2] = {};
  /// The elements that torch's loop takes at a time.
  int64_t length = 1;

  [[gnu::noinline]] InnerLoop(const Tensor& a, const Tensor& b) {
    struct Axis {
      int64_t size, strides[2];
    };
    c10::SmallVector<Axis, 8> axes;
    int64_t moving[2] = {};
    for (int64_t back = 1; back <= std::max(a.dim(), b.dim()); ++back) {
      Axis axis{1, {}};
      for (const int i : {0, 1}) {
        const Tensor& x = i ? b : a;
        if (back > x.dim() || x.size(-back) == 1) continue;
        axis.size = x.size(-back), axis.strides[i] = x.stride(-back);
        moving[i] += axis.strides[i] > 0;
      }
      if (axis.size > 1) axes.push_back(axis);
    }
    if (const int lead = moving[1] > moving[0]; moving[lead] == std::ssize(axes)) {
      std::ranges::sort(axes, {}, [lead](const Axis& axis) { return axis.strides[lead]; });
    }
    if (!axes.empty()) std::ranges::copy(axes[0].strides, steps);
    for (const auto& [size, strides] : axes) {
      if (strides[0] != steps[0] * length || strides[1] != steps[1] * length) break;
      length *= size;
    }
  }

  bool is_stepped() const { return steps[0] > 1 || steps[1] > 1; }
};

}  // namespace symsum::overrides
