// From what size our kernels beat torch's, by dtype and layout. Each figure is where the
// benchmark's "forced" contender starts to win in every case of that kind; where it never does,
// torch keeps it.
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

inline int64_t count_threshold(const Pattern& pattern) {
  return pattern.is_shredded() ? kNever : 0;
}

inline int64_t sum_threshold(const Pattern& pattern, at::ScalarType from, at::ScalarType to) {
  if (pattern.is_shredded()) return kNever;
  // We read a broadcast element once.
  if (pattern.repeats >= 8 && pattern.is_as_accurate(to)) return 16384;
  if (pattern.terms == 1) return kNever;
  // Torch converts the whole input first.
  if (from != to && !at::isReducedFloatingType(from)) return 0;
  const auto& inner = pattern.runs[0];
  if (inner.stride > 1) return kNever;
  const bool several = pattern.reduced_runs > 1;
  if (inner.reduced) {
    // Torch's float kernel takes long over each row, and rounds halves after each run.
    if (from == at::kLong) return kNever;
    if (inner.size <= 8) return 0;
    if (inner.size < 32 || (several && at::isReducedFloatingType(from))) return 16384;
    return several && inner.size <= 64 ? 32768 : kNever;
  }
  // Torch's vectors run along the results, and it has none if those are few, scattered, or each
  // have terms along two axes.
  const auto& next = pattern.runs[1];
  if (several) return inner.size < 8 && next.reduced && pattern.runs[2].reduced ? kNever : 16384;
  if (pattern.permuted && inner.size >= 16) return pattern.is_as_accurate(to) ? 32768 : kNever;
  if (!next.reduced || !Pattern::follows(inner, next)) return kNever;
  return inner.size < 8 || (next.size <= 8 && from != at::kLong) ? 32768 : kNever;
}

/// Torch divides in a second op, which takes some microseconds, and it converts halves first.
inline int64_t mean_threshold(const Pattern& pattern, const Tensor& x, at::ScalarType to) {
  const bool slow = x.numel() <= 65536 || at::isReducedFloatingType(to);
  const bool suits = !pattern.is_shredded() && pattern.is_as_accurate(to);
  return slow && suits ? 0 : sum_threshold(pattern, x.scalar_type(), to);
}

/// On a mask that its branch predicts, torch's scalar loop keeps up with copying a strided operand,
/// and with 8-byte elements even with repeating a broadcast one.
inline int64_t where_threshold(const std::array<const Tensor*, 3>& operands, int64_t width) {
  if (width == 1) return 0;
  const Tensor& largest = **std::ranges::max_element(operands, {}, &Tensor::numel);
  // The axis that it is contiguous along, counted from the end.
  int64_t inner = -1;
  while (inner > -largest.dim() && (largest.stride(inner) != 1 || largest.size(inner) == 1))
    --inner;
  for (const Tensor* x : operands) {
    const bool moves = x->dim() >= -inner && x->size(inner) > 1 && x->stride(inner) > 0;
    if (moves ? x->stride(inner) > 1 : x == &largest) return kNever;
    const bool whole = x->numel() == largest.numel() && x->is_non_overlapping_and_dense();
    if (width == 8 && x != operands[0] && !whole && x->numel() > 1) return kNever;
  }
  return width == 8 ? 65536 : 8192;
}

}  // namespace symsum::overrides
