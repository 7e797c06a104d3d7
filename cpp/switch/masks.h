// The overrides that make masks: comparisons, tests of floats, and logic.
#pragma once

#include <ATen/ops/result_type.h>

#include "thresholds.h"

namespace symsum::overrides {

/// How to compare elements of type `own` with `value`, if the kernels do that as torch would in
/// the `common` dtype.
inline std::optional<SymsumPredicate> predicate(SymsumComparison comparison,
                                                const at::Scalar& value, at::ScalarType own,
                                                at::ScalarType common) {
  if (!abi::dtype(common) || (own != common && at::isReducedFloatingType(common))) return {};
  if (!abi::is_float(common)) {
    // Torch wraps a value that does not fit.
    const int64_t integer = value.toLong(), half = int64_t{1} << (8 * elementSize(common) - 1);
    const int64_t shifted = common == at::kByte ? integer - 128 : integer;
    if (common != at::kLong && (integer < -half || shifted < -half || shifted >= half)) return {};
    return {{comparison, SYMSUM_DTYPE_I64, integer, 0}};
  }
  if (common == at::kDouble) return {{comparison, SYMSUM_DTYPE_F64, 0, value.toDouble()}};
  const float single = value.isFloatingPoint() ? float(value.toDouble()) : float(value.toLong());
  return {{comparison, SYMSUM_DTYPE_F32, 0, single}};
}

inline Outcome mark(Attempt& call, const Tensor& x, std::optional<SymsumPredicate> test,
                    at::ScalarType common) {
  // Torch lays the result out after its converted copy.
  if (!test || (x.dtype() != common && !x.is_non_overlapping_and_dense())) return kDtype;
  if (!call.reaches(mark_threshold(x))) return kTorchIsFast;
  const Tensor scalar = outline({}), out = call.result({&x, &scalar}, at::kBool);
  run(symsum_mark(abi::in(x), *test, call.target(out), call.threads()));
  return out;
}

[[gnu::noinline]] inline Outcome compare(Attempt& call, SymsumComparison comparison,
                                         const Tensor& x, const at::Scalar& value) {
  if (call.is_small(x.numel()) || x.dim() == 0) return kSmall;
  if (!has_kernels(x) || value.isComplex() || value.type() == at::kUInt64) return kDtype;
  const at::ScalarType common = at::result_type(x, value);
  return mark(call, x, predicate(comparison, value, x.scalar_type(), common), common);
}

[[gnu::noinline]] inline Outcome compare(Attempt& call, SymsumComparison comparison,
                                         const Tensor& a, const Tensor& b) {
  if (call.is_small(broadcast_elements({&a, &b}))) return kSmall;
  if (!has_kernels(a) || !has_kernels(b)) return kDtype;
  const at::ScalarType common = a.dtype() == b.dtype() ? a.scalar_type() : at::result_type(a, b);
  if (b.dim() == 0 && a.dim() > 0) {
    return mark(call, a, predicate(comparison, b.item(), a.scalar_type(), common), common);
  }
  if (!call.reaches(pair_threshold(a, b, elementSize(common)))) return kTorchIsFast;
  const Tensor left = as(a, common), right = as(b, common);
  const Tensor out = call.result({&left, &right}, at::kBool);
  run(symsum_compare(abi::in(left), comparison, abi::in(right), call.target(out), call.threads()));
  return out;
}

template <SymsumComparison comparison, class Other>
Outcome compare_with(Attempt& call, const Tensor& x, const Other& other) {
  return compare(call, comparison, x, other);
}

template <SymsumClass kind>
Outcome classify(Attempt& call, const Tensor& x) {
  if (call.is_small(x.numel()) || x.dim() == 0) return kSmall;
  // `isfinite` arrives above autograd, where a mode that is listening expects to hear its parts.
  const auto included = c10::impl::tls_local_dispatch_key_set().included_;
  if (kind == SYMSUM_CLASS_FINITE &&
      (included | c10::default_included_set) != c10::default_included_set) {
    return kUnusual;
  }
  if (!abi::is_float(x.scalar_type())) return open(kDtype);
  // Each of torch's steps lays its result out afresh, which moves the strides of axes of length 1.
  if (kind != SYMSUM_CLASS_NAN && !x.is_contiguous() && std::ranges::count(x.sizes(), 1) > 0) {
    return open(kUnusual);
  }
  if (!call.reaches(kind == SYMSUM_CLASS_NAN ? mark_threshold(x) : 0)) return kTorchIsFast;
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const Tensor out = call.result({&x}, at::kBool);
  run(symsum_classify(abi::in(x), kind, call.target(out), call.threads()));
  return out;
}

template <SymsumLogic logic>
Outcome combine(Attempt& call, const Tensor& a, const Tensor& b) {
  if (call.is_small(broadcast_elements({&a, &b}))) return kSmall;
  if (a.dtype() != at::kBool || b.dtype() != at::kBool) return kDtype;
  if (!call.reaches(logic_threshold(a, b))) return kTorchIsFast;
  const Tensor out = call.result({&a, &b}, at::kBool);
  run(symsum_logic(abi::in(a), logic, abi::in(b), call.target(out), call.threads()));
  return out;
}

}  // namespace symsum::overrides
