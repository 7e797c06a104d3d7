// The overrides of `nonzero` and `where`.
#pragma once

#include <ATen/ops/result_type.h>
#include <ATen/ops/where_cpu_dispatch.h>

#include "thresholds.h"

namespace symsum::overrides {

inline Outcome nonzero(Attempt& call, const Tensor& x) {
  if (call.is_small(x.numel()) || x.dim() == 0) return kSmall;
  if (!has_kernels(x)) return kDtype;
  // Torch counts first, which for int64 it does quickly, and stops there if there is nothing. That
  // needs no staging, so we do the same.
  if (x.dtype() == at::kLong && !call.reaches(131072)) return kTorchIsFast;
  if (!x.is_contiguous() && abi::count("nonzero", x, abi::kNonZero, call.threads()) == 0) {
    return call.result({0, x.dim()}, at::kLong, {1, 0});
  }
  const abi::Matches matches("nonzero", x, abi::kNonZero, call.threads());
  Tensor out = call.result({matches.count(), x.dim()}, at::kLong, {1, matches.count()});
  matches.write(call.target(out));
  return out;
}

/// A bool may hold any byte. Our `where` keeps it, but that of some torch versions makes it 1.
inline bool where_keeps_bytes() {
  static const bool keeps = [] {
    const Tensor two = at::detail::empty_cpu({1}, at::kBool);
    *static_cast<char*>(two.mutable_data_ptr()) = 2;
    return *static_cast<const char*>(at::cpu::where(two, two, two).const_data_ptr()) == 2;
  }();
  return keeps;
}

inline Outcome where(Attempt& call, const Tensor& mask, const Tensor& a, const Tensor& b) {
  if (call.is_small(broadcast_elements({&mask, &a, &b}))) return kSmall;
  if (mask.dtype() != at::kBool || !has_kernels(a) || !has_kernels(b)) {
    return kDtype;
  }
  const at::ScalarType dtype = a.dtype() == b.dtype() ? a.scalar_type() : at::result_type(a, b);
  if (dtype == at::kBool && !where_keeps_bytes()) return kDtype;
  if (!call.reaches(where_threshold({&mask, &a, &b}, elementSize(dtype)))) return kTorchIsFast;
  const Tensor yes = as(a, dtype), no = as(b, dtype);
  Tensor out = call.result({&mask, &yes, &no}, dtype);
  run(symsum_where(abi::in(mask), abi::in(yes), abi::in(no), call.target(out), call.threads()));
  return out;
}

}  // namespace symsum::overrides
