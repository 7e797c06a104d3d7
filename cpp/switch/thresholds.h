// From what size our kernels beat torch's, by dtype and layout. Each figure is where the
// benchmark's "forced" contender starts to win in every case of that kind; where it never does,
// torch keeps it.
#pragma once

#include "patterns.h"

namespace symsum::overrides {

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

inline int64_t any_threshold(const Pattern& pattern) {
  return pattern.terms == 1 || pattern.runs[0].stride > 1 ? kNever : count_threshold(pattern);
}

inline int64_t extreme_threshold(const Pattern& pattern) {
  return pattern.terms == 1 || pattern.is_cramped() ? kNever : count_threshold(pattern);
}

/// Torch has vectors for `amax` and `amin` along any run that fills them, but none for both at
/// once.
inline int64_t bounds_threshold(const Pattern& pattern, bool both) {
  if (const int64_t least = extreme_threshold(pattern); both || least == kNever) return least;
  const auto& inner = pattern.runs[0];
  return inner.size <= (inner.reduced ? 4 : 15) ? 16384 : kNever;
}

/// Torch's one fast norm is the Euclidean, along contiguous rows.
inline int64_t norm_threshold(const Pattern& pattern, double order) {
  if (pattern.terms == 1) return kNever;
  const auto& inner = pattern.runs[0];
  const bool fast = order == 2 && inner.reduced && inner.stride == 1 && inner.size > 16;
  return fast ? kNever : order == 2 ? 4096 : 0;
}

inline int64_t mark_threshold(const Tensor& x) {
  return x.element_size() == 8 && InnerLoop(x, x).is_stepped() ? kNever : 0;
}

/// Torch compares bytes with vectors. Its scalar loop keeps up with staging an operand.
inline int64_t pair_threshold(const Tensor& a, const Tensor& b, int64_t width) {
  const InnerLoop loop(a, b);
  const bool dense = a.is_non_overlapping_and_dense() && b.is_non_overlapping_and_dense();
  const bool suits = !loop.is_stepped() && (dense || (width < 8 && loop.length >= 32));
  return width > 1 && suits ? 16384 : kNever;
}

/// Torch has vectors unless an operand is broadcast or stepped along its loop.
inline int64_t logic_threshold(const Tensor& a, const Tensor& b) {
  const InnerLoop loop(a, b);
  return loop.steps[0] == 1 && loop.steps[1] == 1 ? kNever : 0;
}

/// Torch is slow where a broadcast leaves it a few elements at a time.
inline int64_t arithmetic_threshold(const Tensor& a, const Tensor& b) {
  const InnerLoop loop(a, b);
  const bool dense = a.is_contiguous() && a.numel() >= b.numel();
  return dense && loop.length <= 4 && !loop.is_stepped() ? 0 : kNever;
}

inline int64_t copy_threshold(const Tensor& to, const Tensor& from) {
  if (!to.is_non_overlapping_and_dense() || !from.is_non_overlapping_and_dense()) return kNever;
  const InnerLoop written(to, from);
  // Of the casts, torch lacks vectors only for these.
  if (to.dtype() != from.dtype()) {
    return abi::is_float(to.scalar_type()) || from.dtype() == at::kHalf ? 0 : kNever;
  }
  if (!written.is_stepped()) return kNever;
  // It transposes a matrix on one thread.
  if (to.dim() == 2 && to.is_contiguous()) return 32768;
  const bool squares = written.length >= 16 && InnerLoop(from, to).length >= 16;
  return (squares && to.element_size() <= 4) || written.length <= 3 ? 131072 : kNever;
}

/// `inside` is the first of the axes of `x` that come after the mask's.
inline int64_t index_threshold(const Tensor& x, int64_t inside) {
  // Bools are all tidied first, however few are selected.
  if (x.dtype() == at::kBool) return kNever;
  return inside < x.dim() && x.size(-1) > 4 && x.stride(-1) > 1 ? kNever : 0;
}

/// Torch works out each element's place, except along a wide row.
inline int64_t take_threshold(const Tensor& x, const Tensor& numbers) {
  const bool much_to_tidy = x.dtype() == at::kBool && x.size(0) > numbers.numel();
  return x.numel() / x.size(0) > 16 || much_to_tidy ? kNever : 16384;
}

inline int64_t fill_threshold(const Tensor& x, const Tensor& mask) {
  return InnerLoop(x, mask).is_stepped() ? kNever : 0;
}

/// With its channels last, torch has vectors if they are many. Ours run along the output's rows.
inline int64_t pool_threshold(const SymsumWindow& window, at::IntArrayRef pooled, bool last) {
  const int64_t depth = last ? pooled[1] : 1, row = depth * pooled.back();
  const bool overlap = window.stride[1] < window.size[1];
  return depth < 8 && window.stride[1] <= 4 && row >= (overlap ? 7 : 12) ? 0 : kNever;
}

/// Both kernels scatter one gradient at a time. Ours gains by its huge pages, where the allocator
/// hands out fresh memory.
inline int64_t unpool_threshold(const Tensor& x) {
  const bool suits = x.element_size() >= 4 && x.size(-1) * x.size(-2) >= 512;
  return suits ? (int64_t{32} << 20) / x.element_size() : kNever;
}

/// Torch has vectors along the channels if they are last, and otherwise along each one's elements,
/// except for the statistics of float32 and float64.
enum class NormPass { kTraining, kEvaluation, kBackward };
inline int64_t batch_norm_threshold(const Tensor& x, NormPass pass) {
  if (!x.is_non_overlapping_and_dense()) return kNever;
  const int64_t channels = x.size(1), terms = x.numel() / channels, run = terms / x.size(0);
  if (channels > 1 && x.stride(1) == 1) return channels < 8 ? 0 : kNever;
  if (!x.is_contiguous()) return kNever;
  if (run < 8) return x.size(0) >= 16 ? 0 : kNever;
  if (x.element_size() < 4 || pass == NormPass::kEvaluation) return kNever;
  if (pass == NormPass::kTraining) return run >= 32 && terms >= 256 ? 0 : kNever;
  return run >= 128 && terms >= 2048 ? 500000 : kNever;
}

}  // namespace symsum::overrides
